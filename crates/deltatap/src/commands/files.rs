use deltatap_core::Result;
use deltatap_format::printable;
use serde_json::json;

use super::{
    App,
    address::{Connection, TABLE_HELP},
    output::{ListFormat, Listing, print},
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
    listing: Listing,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let table = args.connection.open(&app.registry, &args.table)?;
    for url in table.file_urls(args.at.version(&*table).await?).await? {
        match args.listing.format {
            ListFormat::Table => print(printable(url.expose()))?,
            ListFormat::Json => print(json!({"url": url.expose()}))?,
        }
    }
    Ok(Exit::Done)
}
