//! The handlers that list shares, schemas and tables. A caller sees only what its token grants.

use axum::{Json, extract::Path};
use deltatap_sharing::{
    Schema, Share, Table,
    wire::{ListPage, ShareReply},
};
use serde::Deserialize;

use crate::{access::Caller, failure::Failure, request::UrlParameters, table::ServedTable};

const LARGEST_PAGE: usize = 500;

type PageReply<T> = Result<Json<ListPage<T>>, Failure>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageParameters {
    max_results: Option<usize>,
    /// How many items the earlier pages held.
    page_token: Option<usize>,
}

pub(crate) async fn shares(caller: Caller, UrlParameters(paging): UrlParameters<PageParameters>) -> PageReply<Share> {
    list(&caller, &[], 1, paging, share_of)
}

pub(crate) async fn share(caller: Caller, Path(share): Path<String>) -> Result<Json<ShareReply>, Failure> {
    Ok(Json(ShareReply { share: share_of(&caller.tables(&[&share])?[0]) }))
}

pub(crate) async fn schemas(
    caller: Caller,
    Path(share): Path<String>,
    UrlParameters(paging): UrlParameters<PageParameters>,
) -> PageReply<Schema> {
    let schema_of = |table: &ServedTable| Schema { name: table.name.schema.clone(), share: table.name.share.clone() };
    list(&caller, &[&share], 2, paging, schema_of)
}

pub(crate) async fn tables(
    caller: Caller,
    Path((share, schema)): Path<(String, String)>,
    UrlParameters(paging): UrlParameters<PageParameters>,
) -> PageReply<Table> {
    list(&caller, &[&share, &schema], 3, paging, table_of)
}

pub(crate) async fn all_tables(
    caller: Caller,
    Path(share): Path<String>,
    UrlParameters(paging): UrlParameters<PageParameters>,
) -> PageReply<Table> {
    list(&caller, &[&share], 3, paging, table_of)
}

/// Groups the caller's tables under `parent` by the first `depth` parts of their names, and gives an item for each
/// group. So a depth of 1 lists shares, 2 schemas and 3 tables.
fn list<T>(
    caller: &Caller,
    parent: &[&str],
    depth: usize,
    paging: PageParameters,
    describe: impl Fn(&ServedTable) -> T,
) -> PageReply<T> {
    let skipped = paging.page_token.unwrap_or(0);
    let size = paging.max_results.unwrap_or(usize::MAX).min(LARGEST_PAGE);
    let mut groups = caller.tables(parent)?.chunk_by(|a, b| a.key[..depth] == b.key[..depth]).skip(skipped);
    let items = groups.by_ref().take(size).map(|group| describe(&group[0])).collect();
    Ok(Json(ListPage { items, next_page_token: groups.next().map(|_| (skipped + size).to_string()) }))
}

fn share_of(table: &ServedTable) -> Share {
    Share { name: table.name.share.clone(), ..Default::default() }
}

fn table_of(table: &ServedTable) -> Table {
    let name = table.name.clone();
    Table { name: name.table, schema: name.schema, share: name.share, id: Some(table.id.clone()), ..Default::default() }
}
