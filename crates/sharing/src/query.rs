//! Describes which files of a table to list, and turns that into a request.

use chrono::{DateTime, SecondsFormat, Utc};

use crate::{
    Format, Predicate, Secret,
    wire::{ChangesRequest, QueryRequest},
};

/// A point in a table's history. Anything but the latest needs a table that is shared with its history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum At {
    Latest,
    Version(u64),
    Timestamp(DateTime<Utc>),
}

impl At {
    pub(crate) fn version(self) -> Option<u64> {
        if let Self::Version(version) = self { Some(version) } else { None }
    }

    pub(crate) fn timestamp(self) -> Option<String> {
        if let Self::Timestamp(time) = self { Some(time.to_rfc3339_opts(SecondsFormat::AutoSi, true)) } else { None }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum QueryScope {
    Snapshot(At),
    Range { first: u64, last: Option<u64> },
    Changes { first: At, last: At },
}

/// Which files of a table to list.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(crate) scope: QueryScope,
    pub(crate) format: Option<Format>,
    pub(crate) id_scheme: Option<Format>,
    pub(crate) fails_fast: bool,
    predicate: Option<Predicate>,
    limit: Option<u64>,
    max_files: Option<u32>,
    refreshable: bool,
    refresh_token: Option<Secret>,
}

impl Query {
    /// The files that hold the table's rows.
    pub fn snapshot(at: At) -> Self {
        Self::new(QueryScope::Snapshot(at))
    }

    /// The files that versions `first` to `last` added and removed. Compactions are left out. The table needs no change
    /// feed.
    pub fn range(first: u64, last: Option<u64>) -> Self {
        Self::new(QueryScope::Range { first, last })
    }

    /// The change data feed, both ends included. `first` is a version or a timestamp.
    pub fn changes(first: At, last: At) -> Self {
        Self::new(QueryScope::Changes { first, last })
    }

    fn new(scope: QueryScope) -> Self {
        Self {
            scope,
            format: None,
            id_scheme: None,
            fails_fast: false,
            predicate: None,
            limit: None,
            max_files: None,
            refreshable: false,
            refresh_token: None,
        }
    }

    /// Lets the server leave out files of a snapshot that hold no matching row.
    pub fn predicate(self, predicate: Predicate) -> Self {
        Self { predicate: Some(predicate), ..self }
    }

    /// Lets the server stop listing a snapshot once the files hold this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Asks for pages of at most this many files. Each page is a round trip.
    pub fn max_files(self, files: u32) -> Self {
        Self { max_files: Some(files), ..self }
    }

    /// Does not retry the first request, except after a 429. This suits a caller that would rather try a smaller query
    /// than the same one again.
    pub fn fail_fast(self) -> Self {
        Self { fails_fast: true, ..self }
    }

    /// Asks for this response format alone.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Asks for the file ids of this format, whichever format the reply has. [`crate::Reply::id_scheme`] tells whether
    /// the server did so.
    pub fn id_scheme(self, scheme: Format) -> Self {
        Self { id_scheme: Some(scheme), ..self }
    }

    /// Asks for a [`crate::Reply::refresh_token`]. Only a snapshot at [`At::Latest`] has one. To get fresh URLs for
    /// any other query, repeat it.
    pub fn refreshable(self) -> Self {
        Self { refreshable: true, ..self }
    }

    /// Asks for the files of the reply that gave `token`, with fresh URLs. Some servers answer with a newer snapshot,
    /// so compare the versions.
    pub fn refresh(self, token: Secret) -> Self {
        Self { refreshable: true, refresh_token: Some(token), ..self }
    }

    /// The last version of a range, if the query gives it as a number.
    pub(crate) fn last_version(&self) -> Option<u64> {
        match self.scope {
            QueryScope::Snapshot(_) => None,
            QueryScope::Range { last, .. } => last,
            QueryScope::Changes { last, .. } => last.version(),
        }
    }

    pub(crate) fn request(&self, page_token: Option<String>) -> WireRequest {
        let paged = QueryRequest { max_files: self.max_files, page_token, ..Default::default() };
        match self.scope {
            QueryScope::Snapshot(at) => {
                let refreshable = self.refreshable && at == At::Latest && paged.page_token.is_none();
                WireRequest::Query(QueryRequest {
                    version: at.version(),
                    timestamp: at.timestamp(),
                    json_predicate_hints: self.predicate.as_ref().map(|predicate| predicate.to_json().to_string()),
                    limit_hint: self.limit,
                    include_refresh_token: refreshable.then_some(true),
                    refresh_token: self.refresh_token.clone().filter(|_| refreshable),
                    ..paged
                })
            }
            QueryScope::Range { first, last } => WireRequest::Query(QueryRequest {
                starting_version: Some(first),
                ending_version: last,
                include_historical_protocol: Some(true),
                ..paged
            }),
            QueryScope::Changes { first, last } => WireRequest::Changes(ChangesRequest {
                starting_version: first.version(),
                starting_timestamp: first.timestamp(),
                ending_version: last.version(),
                ending_timestamp: last.timestamp(),
                include_historical_metadata: true,
                include_historical_protocol: true,
                max_files: paged.max_files,
                page_token: paged.page_token,
            }),
        }
    }
}

pub(crate) enum WireRequest {
    Query(QueryRequest),
    Changes(ChangesRequest),
}
