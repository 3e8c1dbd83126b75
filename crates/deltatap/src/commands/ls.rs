use deltatap_core::{Error, Result, TablePattern, same_name};
use deltatap_sharing::{Client, Table, split_address};
use deltatap_source::sharing_error;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::{
    address::Trust,
    output::{Listing, list},
};
use crate::exit::Exit;

const CONCURRENT_SHARES: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file that the provider sent, such as config.share. A schema and a table may hold `*`
    #[arg(value_name = "PROFILE[#share[.schema[.table]]]")]
    address: String,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    trust: Trust,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let (profile, name) = split_address(&args.address).unwrap_or((&args.address, ""));
    let items = items(&args.trust.client(profile)?, name).await?;
    list(args.listing.format, &["share", "schema", "table"], &items).map(|()| Exit::Done)
}

async fn items(client: &Client, name: &str) -> Result<Vec<Value>> {
    let shares: Vec<_> = client.shares().await.map_err(sharing_error)?.into_iter().map(|share| share.name).collect();
    if name.is_empty() {
        let listings = futures::stream::iter(&shares).map(|share| whole_share(client, share));
        return listings.buffered(CONCURRENT_SHARES).try_concat().await;
    }
    // A share's name may hold a dot, so the longest that fits is taken.
    let mut cuts =
        [(name, "")].into_iter().chain(name.rmatch_indices('.').map(|(at, _)| (&name[..at], &name[at + 1..])));
    let Some((share, rest)) = cuts.find(|(typed, _)| shares.iter().any(|share| same_name(share, typed))) else {
        return Err(Error::config(format!("`{name}` does not start with the name of a share"))
            .help("leave out the `#` and what follows, to list them all"));
    };
    if rest.is_empty() {
        return whole_share(client, share).await;
    }
    let pattern = TablePattern(if rest.contains('.') { rest.into() } else { format!("{rest}.*") });
    let mut tables = client.all_tables(share).await.map_err(sharing_error)?;
    tables.retain(|table| pattern.matches(&format!("{}.{}", table.schema, table.name)));
    if tables.is_empty() {
        return Err(Error::config(format!("there is no table under `{name}`"))
            .help(format!("give only `#{share}`, to list its schemas and tables")));
    }
    Ok(tables.iter().map(item).collect())
}

async fn whole_share(client: &Client, share: &str) -> Result<Vec<Value>> {
    Ok(match &client.all_tables(share).await.map_err(sharing_error)?[..] {
        [] => vec![json!({"share": share, "schema": null, "table": null})],
        tables => tables.iter().map(item).collect(),
    })
}

fn item(table: &Table) -> Value {
    json!({"share": table.share, "schema": table.schema, "table": table.name})
}
