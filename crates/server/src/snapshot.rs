//! Answers requests about a table at one version: its number, its metadata and its files.
//!
//! Invariant: all pages of a query list the same version, because the page token carries it.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use deltatap_core::{Error, ErrorKind};
use deltatap_delta_log::{Add, Snapshot};
use deltatap_sharing::wire::{EndOfStream, QueryRequest, VERSION_HEADER};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::{
    access::GrantedTable,
    continuation::{ContinuationTokens, page_size},
    failure::Failure,
    reply::ReplyWriter,
    request::{TableRequest, UrlParameters},
    table::ServedTable,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VersionParameters {
    starting_timestamp: Option<String>,
}

/// The version that a request asks for, by number or by time. With neither, it asks for the latest.
#[derive(Deserialize)]
pub(crate) struct RequestedVersion {
    version: Option<u64>,
    timestamp: Option<String>,
}

/// Where a page starts. A page token carries this.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct SnapshotProgress {
    version: u64,
    files_sent: usize,
}

pub(crate) async fn version(
    GrantedTable { table, .. }: GrantedTable,
    UrlParameters(parameters): UrlParameters<VersionParameters>,
) -> Result<Response, Failure> {
    let mut version = table.latest().await?;
    if let Some(timestamp) = parameters.starting_timestamp {
        table.require_history()?;
        version = table.first_version_since(&timestamp).await?;
    }
    Ok([(VERSION_HEADER, version)].into_response())
}

pub(crate) async fn metadata(
    request: TableRequest,
    UrlParameters(requested): UrlParameters<RequestedVersion>,
) -> Result<Response, Failure> {
    let table = &request.granted.table;
    let version = requested.resolve(table).await?;
    // A snapshot adds only the table's size to this reply. The latest is loaded because a query for it is about to
    // follow. An earlier one is not worth loading.
    let snapshot = if requested.is_latest() { Some(table.snapshot(version).await?) } else { None };
    let header = match &snapshot {
        Some(snapshot) => snapshot.header.clone(),
        None => table.header(version).await.map_err(|error| cannot_load(version, error))?,
    };
    let mut reply = ReplyWriter::new(&request, &[&header]);
    reply.protocol(&header, false)?;
    reply.metadata(&header, snapshot.as_deref());
    Ok(reply.finish(version, None))
}

/// Answers with one page of a snapshot's files.
pub(crate) async fn files(
    request: TableRequest,
    tokens: Arc<ContinuationTokens>,
    query: QueryRequest,
) -> Result<Response, Failure> {
    let granted = &request.granted;
    let start = page_start(granted, &tokens, &query).await?;
    let page_size = page_size(query.max_files)?;
    let snapshot = granted.table.snapshot(start.version).await.map_err(|error| cannot_load(start.version, error))?;

    let write_page = move || {
        let granted = &request.granted;
        let header = &snapshot.header;
        let mut reply = ReplyWriter::new(&request, &[header]);
        reply.protocol(header, false)?;
        reply.metadata(header, Some(&snapshot));
        let mut files = enough_files(&snapshot, row_limit(&query)).skip(start.files_sent);
        let page: Vec<_> = files.by_ref().take(page_size).collect();
        Handle::current().block_on(reply.snapshot_files(&page, header))?;

        let next = files.next().map(|_| SnapshotProgress { files_sent: start.files_sent + page_size, ..start });
        let refreshable = wants_refresh_token(&query);
        let end = EndOfStream {
            next_page_token: next.map(|next| tokens.issue(&page_token_purpose(granted, &query), &next)),
            refresh_token: refreshable.then(|| tokens.issue(&refresh_token_purpose(granted), &start.version).into()),
            ..Default::default()
        };
        let expects_end =
            request.preferences.capabilities.end_stream_action || query.max_files.is_some() || refreshable;
        Ok(reply.finish(start.version, expects_end.then_some(end)))
    };
    let page = tokio::task::spawn_blocking(write_page).await;
    page.map_err(|cause| Error::failed("cannot list files").caused_by(cause))?
}

pub(crate) fn wants_refresh_token(query: &QueryRequest) -> bool {
    query.include_refresh_token == Some(true) || query.refresh_token.is_some()
}

async fn page_start(
    granted: &GrantedTable,
    tokens: &ContinuationTokens,
    query: &QueryRequest,
) -> Result<SnapshotProgress, Failure> {
    let requested = RequestedVersion { version: query.version, timestamp: query.timestamp.clone() };
    // This is checked for every page, because history may have stopped being shared since a page token was issued.
    requested.check_shared(&granted.table)?;
    let version = match (&query.page_token, &query.refresh_token) {
        (Some(token), _) => return tokens.redeem(&page_token_purpose(granted, query), token),
        (None, Some(token)) => tokens.redeem(&refresh_token_purpose(granted), token.expose())?,
        (None, None) => requested.resolve(&granted.table).await?,
    };
    Ok(SnapshotProgress { version, files_sent: 0 })
}

/// A page token works only for the same recipient, table, requested version and limit.
fn page_token_purpose(granted: &GrantedTable, query: &QueryRequest) -> impl Serialize {
    ("snapshot", granted.scope(), query.version, &query.timestamp, row_limit(query))
}

fn refresh_token_purpose(granted: &GrantedTable) -> impl Serialize {
    ("refresh", granted.scope())
}

impl RequestedVersion {
    fn is_latest(&self) -> bool {
        self.version.is_none() && self.timestamp.is_none()
    }

    fn check_shared(&self, table: &ServedTable) -> Result<(), Failure> {
        if self.is_latest() { Ok(()) } else { table.require_history() }
    }

    async fn resolve(&self, table: &ServedTable) -> Result<u64, Failure> {
        self.check_shared(table)?;
        let latest = table.latest().await?;
        match (self.version, &self.timestamp) {
            (None, None) => Ok(latest),
            (Some(version), None) if version <= latest => Ok(version),
            (Some(version), None) => Err(Failure::malformed(format!(
                "Cannot load table version {version}: it does not exist, and the latest version is {latest}"
            ))),
            (None, Some(timestamp)) => {
                let version = table.last_version_until(timestamp).await?;
                // Refuse a time after the last commit. A new commit could still fall before it and change the answer.
                if version >= latest {
                    table.first_version_since(timestamp).await?;
                }
                Ok(version)
            }
            (Some(_), Some(_)) => Err(Failure::invalid("give a version or a timestamp, not both")),
        }
    }
}

fn cannot_load(version: u64, error: Error) -> Failure {
    match error.kind() {
        ErrorKind::HistoryLost => {
            Failure::malformed(format!("Cannot load table version {version}: the log has been truncated"))
        }
        _ => error.into(),
    }
}

/// The query's limit, unless it has predicates. A limit counts the rows that pass the predicates, and this server does
/// not evaluate them.
fn row_limit(query: &QueryRequest) -> Option<u64> {
    let filtered = query.json_predicate_hints.is_some() || query.predicate_hints.iter().flatten().next().is_some();
    query.limit_hint.filter(|_| !filtered)
}

/// The first files that together are sure to hold `limit` rows. A file with no statistics counts as empty.
fn enough_files(snapshot: &Snapshot, mut limit: Option<u64>) -> impl Iterator<Item = &Add> {
    snapshot.files().take_while(move |file| {
        let is_needed = limit != Some(0);
        limit = limit.map(|rows| rows.saturating_sub(live_rows(file).unwrap_or(0)));
        is_needed
    })
}

/// A file's rows that are not deleted, if its statistics tell.
fn live_rows(file: &Add) -> Option<u64> {
    let stored = serde_json::from_str::<serde_json::Value>(file.stats.as_ref()?).ok()?["numRecords"].as_u64()?;
    stored.checked_sub(file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality))
}
