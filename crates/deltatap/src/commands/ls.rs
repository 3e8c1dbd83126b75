use deltatap_core::Result;
use deltatap_sharing::{Client, Table, split_address};
use deltatap_source::sharing_error;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::{
    address::Connection,
    output::{ListFormat, list},
};
use crate::exit::Exit;

const CONCURRENT_SHARES: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(value_name = "PROFILE[#share[.schema]]")]
    address: String,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let (profile, name) = split_address(&args.address).unwrap_or((&args.address, ""));
    let items = items(&args.connection.client(profile)?, name).await.map_err(sharing_error)?;
    list(args.format, &["share", "schema", "table"], &items).map(|()| Exit::Done)
}

async fn items(client: &Client, name: &str) -> deltatap_sharing::Result<Vec<Value>> {
    let mut shares: Vec<_> = client.shares().await?.into_iter().map(|share| share.name).collect();
    // A share's name may hold a dot, so it is looked for whole first.
    match name.rsplit_once('.') {
        Some((share, schema)) if !shares.iter().any(|share| share.eq_ignore_ascii_case(name)) => {
            return Ok(client.tables(share, schema).await?.iter().map(item).collect());
        }
        _ if !name.is_empty() => shares = vec![name.into()],
        _ => {}
    }
    let listings = futures::stream::iter(shares).map(async |share| {
        let tables = client.all_tables(&share).await?;
        let empty = || vec![json!({"share": share, "schema": null, "table": null})];
        Ok(if tables.is_empty() { empty() } else { tables.iter().map(item).collect() })
    });
    listings.buffered(CONCURRENT_SHARES).try_concat().await
}

fn item(table: &Table) -> Value {
    json!({"share": table.share, "schema": table.schema, "table": table.name})
}
