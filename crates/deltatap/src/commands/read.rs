//! `deltatap read`: prints or saves a table's rows at one version.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltatap_core::{Result, Scan};
use deltatap_transform::sql::Transform;

use super::{
    App,
    address::{ConnectionArgs, TABLE_HELP},
    export::Export,
    time_travel::TimeTravel,
};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(help = TABLE_HELP)]
    table: String,
    #[command(flatten)]
    at: TimeTravel,
    #[command(flatten)]
    export: Export,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let table = args.connection.open(&app.registry, &args.table)?;
    let queries = [args.export.query()?];
    let scan_for = |schema: &SchemaRef| {
        let transform = Transform::compile(&queries, schema)?;
        Ok(Scan { limit: args.export.output.limit.filter(|_| !transform.filters()), ..transform.scan().clone() })
    };
    let snapshot = table.snapshot(args.at.version(&*table).await?, &scan_for).await?;
    let transform = Transform::compile(&queries, &snapshot.schema)?;
    let schema = transform.schema().clone();
    let rows = Arc::new(transform).stream_data(snapshot.rows);
    args.export.output.write(schema, rows).await.map(|()| Exit::Done)
}
