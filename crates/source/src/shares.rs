//! Browses what a profile gives access to, for `deltatap ls` and for `deltatap describe` of a profile or a share.

use deltatap_core::{Error, ListedTable, Result, TablePattern, Timestamp, same_name};
use deltatap_sharing::{Client, Table};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::log::sharing_error;

const CONCURRENT_SHARES: usize = 8;

/// The tables under `name`, which is empty, `share`, `share.schema` or `share.schema.table`.
pub(crate) async fn list(client: &Client, name: &str) -> Result<Vec<ListedTable>> {
    let shares: Vec<_> = client.shares().await.map_err(sharing_error)?.into_iter().map(|share| share.name).collect();
    if name.is_empty() {
        let lists = futures::stream::iter(shares).map(|share| async move { whole_share(client, &share).await });
        return lists.buffered(CONCURRENT_SHARES).try_concat().await;
    }
    let Some((share, rest)) = split_off_share(name, &shares) else {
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
    Ok(tables.into_iter().map(listed).collect())
}

/// Splits `name` into one of `shares` and the rest. A share's name may hold a dot, so the longest match is taken.
fn split_off_share<'a>(name: &'a str, shares: &[String]) -> Option<(&'a str, &'a str)> {
    let at_dots = name.rmatch_indices('.').map(|(at, _)| (&name[..at], &name[at + 1..]));
    [(name, "")].into_iter().chain(at_dots).find(|(typed, _)| shares.iter().any(|share| same_name(share, typed)))
}

async fn whole_share(client: &Client, share: &str) -> Result<Vec<ListedTable>> {
    let tables = client.all_tables(share).await.map_err(sharing_error)?;
    if tables.is_empty() {
        return Ok(vec![ListedTable { share: Some(share.into()), schema: None, table: None }]);
    }
    Ok(tables.into_iter().map(listed).collect())
}

fn listed(table: Table) -> ListedTable {
    ListedTable { share: Some(table.share), schema: Some(table.schema), table: Some(table.name) }
}

/// Describes the share `name`, or the whole profile if `name` is empty.
pub(crate) async fn describe(client: &Client, name: &str) -> Result<Value> {
    let profile = client.profile();
    let expires = profile.expires_at().map(|time| Timestamp(time).to_string());
    let mut description = if name.is_empty() {
        let shares = client.shares().await.map_err(sharing_error)?;
        json!({"shares": shares.into_iter().map(|share| share.name).collect::<Vec<_>>()})
    } else {
        let share = client.share(name).await.map_err(|error| match error.status() {
            Some(404) if name.contains('.') => {
                Error::config(format!("`{name}` is neither a share nor a table's full name"))
                    .help("`deltatap ls` takes a schema too, and lists its tables")
            }
            _ => sharing_error(error),
        })?;
        json!({"share": share.name, "id": share.id, "comment": share.comment, "properties": share.properties})
    };
    description["server"] = profile.endpoint().origin().ascii_serialization().into();
    description["token_expires"] = expires.into();
    Ok(description)
}
