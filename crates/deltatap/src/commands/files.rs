//! `deltatap files`: lists the URLs of a table's data files.

use deltatap_core::Result;
use deltatap_format::printable;
use serde_json::json;

use super::{
    App,
    address::{ConnectionArgs, TABLE_HELP},
    output::{ListFormat, ListFormatArg, print},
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
    output: ListFormatArg,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let table = args.connection.open(&app.registry, &args.table)?;
    for url in table.file_urls(args.at.version(&*table).await?).await? {
        match args.output.format {
            ListFormat::Table => print(printable(url.expose()))?,
            ListFormat::Json => print(json!({"url": url.expose()}))?,
        }
    }
    Ok(Exit::Done)
}
