//! Works out why a server refused a version.
//!
//! Servers answer with the same status and code in three cases: the version is gone, their replica has yet to see it,
//! or history is not shared. The reference server's wording tells some of these apart. For the rest, the server is
//! asked about its newest version, which cannot be gone.

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use deltatap_core::{Error, ErrorKind, Version};
use deltatap_sharing as sharing;

use crate::log::{
    errors::sharing_error,
    table_client::{RangeKind, TableClient},
};

/// How long a server may refuse even its newest version before that is no longer put down to a lagging replica.
const LONGEST_LAG: Duration = Duration::from_secs(60);
pub(super) const WITHOUT_CHANGES: &str = "mirror the table with `follow: snapshots` or `follow: watermark`";

pub(super) fn is_refusal(error: &sharing::Error) -> bool {
    matches!(error.status(), Some(400 | 403 | 404 | 410 | 501))
}

/// Whether the request asks for more files or versions than the server allows at once.
pub(super) fn exceeds_limit(error: &sharing::Error) -> bool {
    error.code() == Some("RESOURCE_LIMIT_EXCEEDED")
}

/// Whether the reply is larger than a gateway allows, or than the client does.
pub(super) fn is_too_large(error: &sharing::Error) -> bool {
    error.status() == Some(413) || error.kind() == sharing::ErrorKind::Protocol
}

/// Whether the server says that a range starts past the newest version that it knows.
pub(super) fn starts_too_late(error: &sharing::Error) -> bool {
    is_refusal(error) && says(error, "start version") && says(error, "greater than the latest version")
}

/// The N of the reference server's "Cannot load table version N", unless it also says that N was cleaned away.
pub(super) fn unloadable_version(error: &sharing::Error) -> Option<u64> {
    let text = error.to_string().to_lowercase();
    let (_, rest) = text.split_once("cannot load table version").filter(|_| !text.contains("truncated"))?;
    rest.trim_start().split(|digit: char| !digit.is_ascii_digit()).next()?.parse().ok()
}

pub(super) fn says(error: &sharing::Error, words: &str) -> bool {
    error.to_string().to_lowercase().contains(words)
}

fn is_unsupported(error: &sharing::Error) -> bool {
    is_refusal(error) && says(error, "unsupported")
}

/// Turns a refusal into the error that says what to do about it. It may ask the server more to find out.
pub(super) struct RefusalExplainer {
    table: TableClient,
    /// Since when the server has refused to list the changes of even its newest version.
    refusing_since: Mutex<Option<Instant>>,
}

impl RefusalExplainer {
    pub(super) fn new(table: TableClient) -> Self {
        Self { table, refusing_since: Mutex::default() }
    }

    /// The server has listed some changes, so a later refusal starts a new wait for a lagging replica.
    pub(super) fn note_range_answered(&self) {
        *self.refusing_since() = None;
    }

    /// For a request about `wanted`, such as "the history since noon".
    pub(super) async fn explain(&self, error: sharing::Error, wanted: String) -> Error {
        if !is_refusal(&error) || exceeds_limit(&error) || is_unsupported(&error) {
            return sharing_error(error);
        }
        let latest = match self.table.latest_metadata().await {
            Ok(reply) => reply.version,
            Err(error) => return error,
        };
        match self.table.metadata_at(latest).await {
            Ok(_) if error.status() == Some(403) => sharing_error(error),
            Ok(_) => Error::history_lost(format!("the share cannot give {wanted} of {}: {error}", self.table.name))
                .help(format!("start from a snapshot, or from a version that it still has; the newest is {latest}")),
            Err(probe) if is_refusal(&probe) && !says_not_yet(&probe) => {
                Error::config(format!("{} is shared without history", self.table.name))
                    .help(format!("ask the provider to share it, or {WITHOUT_CHANGES}"))
            }
            Err(probe) if is_refusal(&probe) => self.lagging(&probe, latest),
            Err(probe) => sharing_error(probe),
        }
    }

    /// For a request about one version, which the server has shown before.
    pub(super) async fn explain_version(&self, error: sharing::Error, version: u64) -> Error {
        if says_not_yet(&error) {
            return self.lagging(&error, version);
        }
        let lagging = self.lagging(&error, version);
        let explained = self.explain(error, format!("version {version}")).await;
        if explained.kind() != ErrorKind::HistoryLost {
            return explained;
        }
        match self.table.head().await {
            Ok(Version(newest)) if newest < version => lagging,
            _ => explained,
        }
    }

    /// For a request for changes that start at `first`.
    pub(super) async fn explain_range(&self, error: sharing::Error, first: u64) -> Error {
        let cannot_list = format!("the server cannot list the changes of {}: {error}", self.table.name);
        let if_it_lasts = format!("if it lasts, show this to the provider, or {WITHOUT_CHANGES}");
        if is_unsupported(&error) {
            return Error::failed(cannot_list).help(format!("show this to the provider, or {WITHOUT_CHANGES}"));
        }
        if error.status() == Some(500) {
            return Error::transient(cannot_list).after(error.retry_after()).help(if_it_lasts);
        }
        let may_be_lag = error.status() == Some(400) && !says(&error, "truncated");
        let explained = self.explain_version(error, first).await;
        if explained.kind() != ErrorKind::HistoryLost || !may_be_lag || self.lists_its_newest_after(first).await {
            return explained;
        }
        // The server refuses even its newest version, which cannot have been cleaned away. So a replica may be lagging.
        let since = *self.refusing_since().get_or_insert_with(Instant::now);
        if since.elapsed() < LONGEST_LAG { Error::transient(cannot_list).help(if_it_lasts) } else { explained }
    }

    /// Whether the server has a version later than `refused`, and lists its changes.
    async fn lists_its_newest_after(&self, refused: u64) -> bool {
        match self.table.head().await {
            Ok(Version(newest)) if newest > refused => {
                let ask = |kind| self.table.range(newest, newest, kind);
                ask(RangeKind::Feed).await.is_ok() || ask(RangeKind::Files).await.is_ok()
            }
            _ => false,
        }
    }

    fn lagging(&self, error: &sharing::Error, version: u64) -> Error {
        Error::transient(format!("the server does not show version {version} of {} just now: {error}", self.table.name))
            .help("its cache or a replica may be behind; if it lasts, show this to the provider")
    }

    fn refusing_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.refusing_since.lock().expect("no panic holds the lock")
    }
}

/// Whether the server's words say that it has not seen the version yet.
fn says_not_yet(error: &sharing::Error) -> bool {
    starts_too_late(error) || (unloadable_version(error).is_some() && says(error, "does not exist"))
}
