//! `deltatap ls`: lists the tables that a profile, or another type of source, gives access to.

use deltatap_core::{ListedTable, Result};
use deltatap_sharing::split_address;
use serde_json::{Map, json};

use super::{
    App,
    address::SourceArgs,
    output::{ListFormatArg, list},
};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file that the provider sent, such as config.share. A schema and a table may hold `*`
    #[arg(value_name = "PROFILE[#share[.schema[.table]]]")]
    address: String,
    #[command(flatten)]
    output: ListFormatArg,
    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let source = match args.source.chosen_source(&app.registry, &args.address, Map::new())? {
        Some(source) => source,
        None => {
            let (profile, name) = split_address(&args.address).unwrap_or((&args.address, ""));
            args.source.share(&app.registry, profile, name)?
        }
    };
    let tables = source.list().await?;
    let has_shares = tables.iter().all(|table| table.share.is_some());
    let columns: &[&str] = if has_shares { &["share", "schema", "table"] } else { &["table"] };
    let item = |ListedTable { share, schema, table }| json!({"share": share, "schema": schema, "table": table});
    let items: Vec<_> = tables.into_iter().map(item).collect();
    list(args.output.format, columns, &items).map(|()| Exit::Done)
}
