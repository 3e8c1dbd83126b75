//! Answers requests about a range of commits: the data files that they added and removed, or their change data feed.
//!
//! Invariant: all pages of a query cover the same range, because the page token carries it. A version that cannot be
//! given is an error, and never a gap in the reply.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use deltatap_core::{ErrorKind, Version};
use deltatap_delta_log::{Commit, FileAction, Header};
use deltatap_sharing::{
    Format,
    wire::{ChangesRequest, EndOfStream, QueryRequest},
};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    continuation::{ContinuationTokens, page_size},
    failure::Failure,
    reply::ReplyWriter,
    request::{TableRequest, UrlParameters},
    table::ServedTable,
};

/// Answers a query with a `startingVersion`: the data files that were added and removed from version `first` on.
pub(crate) async fn data_files(
    request: TableRequest,
    tokens: &ContinuationTokens,
    first: u64,
    query: QueryRequest,
) -> Result<Response, Failure> {
    request.granted.table.require_history()?;
    let range = ChangesRequest {
        starting_version: Some(first),
        ending_version: query.ending_version,
        include_historical_metadata: true,
        include_historical_protocol: query.include_historical_protocol == Some(true),
        max_files: query.max_files,
        page_token: query.page_token,
        ..Default::default()
    };
    page(&request, tokens, range, ListedFiles::DataFiles).await
}

/// Answers a request for the change data feed.
pub(crate) async fn changes(
    request: TableRequest,
    State(tokens): State<Arc<ContinuationTokens>>,
    UrlParameters(range): UrlParameters<ChangesRequest>,
) -> Result<Response, Failure> {
    let table = &request.granted.table;
    if !table.history {
        return Err(Failure::invalid(format!("cdf is not enabled on table {}", table.name)));
    }
    page(&request, &tokens, range, ListedFiles::ChangeFeed).await
}

/// Which of a commit's files a reply lists.
#[derive(Clone, Copy, PartialEq, Serialize)]
enum ListedFiles {
    DataFiles,
    ChangeFeed,
}

impl ListedFiles {
    fn of(self, commit: &Commit) -> Vec<&FileAction> {
        match self {
            Self::DataFiles => commit.data_changes().collect(),
            Self::ChangeFeed => commit.changes().collect(),
        }
    }
}

/// What a reply tells of each commit.
#[derive(Clone, Copy)]
struct CommitLines {
    files: ListedFiles,
    protocol_changes: bool,
    metadata_changes: bool,
}

/// A range of versions, and where in it a page starts. A page token carries this.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct RangeProgress {
    first: u64,
    last: u64,
    /// The commit with which the page starts.
    version: u64,
    /// How many of that commit's files the earlier pages listed.
    files_sent: usize,
}

impl RangeProgress {
    /// The start of the range from `first` to `last`.
    fn new(first: u64, last: u64, latest: u64) -> Result<Self, Failure> {
        if first > latest {
            let message = format!("Start version cannot be greater than the latest version of the table ({latest})");
            return Err(Failure::invalid(message));
        }
        if first > last {
            return Err(Failure::invalid(format!("Start version {first} cannot be greater than end version {last}")));
        }
        Ok(Self { first, last, version: first, files_sent: 0 })
    }
}

async fn page(
    request: &TableRequest,
    tokens: &ContinuationTokens,
    mut range: ChangesRequest,
    listed: ListedFiles,
) -> Result<Response, Failure> {
    let table = &request.granted.table;
    // These two may differ from page to page, so they are taken out of what a page token is tied to.
    let page_token = range.page_token.take();
    let max_files = range.max_files.take();
    let page_size = page_size(max_files)?;
    let token_purpose = (listed, request.granted.scope(), &range);
    let start = match page_token {
        Some(token) => tokens.redeem(&token_purpose, &token)?,
        None => resolve_range(table, &range, listed).await?,
    };

    let first = table.header(start.first).await?;
    let opening_metadata = match range.include_historical_metadata {
        true => first.clone(),
        false => table.header(table.latest().await?).await?,
    };
    let last = table.header(start.last).await?;
    let mut reply = ReplyWriter::new(request, &[&first, &opening_metadata, &last]);
    let lines = CommitLines {
        files: listed,
        protocol_changes: range.include_historical_protocol && reply.format() == Format::Delta,
        metadata_changes: range.include_historical_metadata,
    };
    // A client that is not told of protocol changes gets the last protocol, which covers the whole range.
    reply.protocol(if lines.protocol_changes { &first } else { &last }, lines.protocol_changes)?;
    reply.metadata(&opening_metadata, None);
    let next = write_commits(&mut reply, table, lines, start, page_size).await?;

    let end =
        EndOfStream { next_page_token: next.map(|next| tokens.issue(&token_purpose, &next)), ..Default::default() };
    let expects_end = request.preferences.capabilities.end_stream_action || max_files.is_some();
    Ok(reply.finish(start.first, expects_end.then_some(end)))
}

/// Turns the versions or timestamps of a request into a range of versions.
async fn resolve_range(
    table: &ServedTable,
    range: &ChangesRequest,
    listed: ListedFiles,
) -> Result<RangeProgress, Failure> {
    let latest = table.latest().await?;
    let first = match (range.starting_version, &range.starting_timestamp) {
        (Some(version), None) => version,
        (None, Some(timestamp)) => table.first_version_since(timestamp).await?,
        _ => return Err(Failure::invalid("give either startingVersion or startingTimestamp")),
    };
    let last = match (range.ending_version, &range.ending_timestamp) {
        (None, None) => latest,
        (Some(version), None) if version > latest && first <= latest && listed == ListedFiles::DataFiles => {
            let message = format!("End version cannot be greater than the latest version of the table ({latest})");
            return Err(Failure::invalid(message));
        }
        (Some(version), None) => version.min(latest),
        (None, Some(timestamp)) => table.last_version_until(timestamp).await?,
        (Some(_), Some(_)) => return Err(Failure::invalid("give endingVersion or endingTimestamp, not both")),
    };
    RangeProgress::new(first, last, latest)
}

/// Writes the commits from `start` on, up to `page_size` files. Returns where the next page starts, if there is one.
async fn write_commits(
    reply: &mut ReplyWriter<'_>,
    table: &ServedTable,
    lines: CommitLines,
    start: RangeProgress,
    page_size: usize,
) -> Result<Option<RangeProgress>, Failure> {
    let mut room = page_size;
    let mut header = table.header(start.version).await?;
    let mut commits = table.log.commits(Version(start.version)..=Version(start.last));
    while let Some(mut commit) = commits.try_next().await? {
        // A removed file is described by the table as it was before the commit, since the commit may repartition it.
        // For a page's first commit, `header` already includes the commit.
        let before = match header.version == commit.version && commit.metadata.is_some() {
            true => header_before(table, &header).await?,
            false => header.clone(),
        };
        if lines.files.of(&commit).iter().any(|file| matches!(file, FileAction::Remove(_))) {
            table.log.complete_removes(&mut commit, &before.metadata).await?;
        }
        header.apply(&commit);
        let version = commit.version.0;
        reply.check_readable(&header)?;
        if lines.files == ListedFiles::ChangeFeed && !header.metadata.has_change_feed() {
            return Err(Failure::invalid(format!("change data was not recorded for version {version}")));
        }

        // The protocol and metadata of a page's first commit were sent in the opening lines or in the page before.
        let is_first = version == start.version;
        if !is_first && lines.protocol_changes && commit.protocol.is_some() {
            reply.protocol(&header, true)?;
        }
        if !is_first && lines.metadata_changes && commit.metadata.is_some() {
            reply.metadata(&header, None);
        }

        let sent_earlier = if is_first { start.files_sent } else { 0 };
        let files = lines.files.of(&commit);
        let page: Vec<_> = files.iter().copied().skip(sent_earlier).take(room).collect();
        reply.changed_files(&page, &before, &header).await?;
        room -= page.len();
        let files_sent = sent_earlier + page.len();
        if files_sent < files.len() {
            return Ok(Some(RangeProgress { version, files_sent, ..start }));
        }
    }
    Ok(None)
}

/// The header one version earlier. If the log no longer reaches that far back, `header` itself stands in.
async fn header_before(table: &ServedTable, header: &Header) -> deltatap_core::Result<Header> {
    match table.header(header.version.0.saturating_sub(1)).await {
        Err(error) if error.kind() == ErrorKind::HistoryLost => Ok(header.clone()),
        before => before,
    }
}
