//! What the planner asks of a table's history, wherever it comes from.

mod direct;
mod directory;
mod downloads;
mod footprints;
mod hints;
mod share;
mod signed;
mod urls;

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use deltatap_core::{Result, Scan, Secret, Timestamp, Version};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::{DeletionVector, Metadata, PartitionValues, Protocol, statistics};
pub(crate) use deltatap_sharing::FileKind;
use deltatap_sharing::Format;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::share::sharing_error;
pub(crate) use self::{direct::DirectLog, downloads::SharedDownloads, share::ShareLog};
use crate::trail::Footprint;

const VACUUMED: &str = "it was probably vacuumed: start again from a snapshot";

#[async_trait]
pub(crate) trait Log: Send + Sync {
    async fn head(&self) -> Result<Version>;

    /// The table at a version, or at the latest.
    async fn definition(&self, version: Option<Version>) -> Result<(Version, Definition)>;

    async fn snapshot(&self, request: SnapshotRequest<'_>) -> Result<Listing>;

    /// One commit for each version from `first` on: at least one, and none past `last`.
    async fn commits(&self, first: Version, last: Version) -> Result<Vec<Commit>>;

    /// What identifies each of those commits, without the work of making their files readable.
    async fn footprints(&self, first: Version, last: Version) -> Result<Vec<Footprint>>;

    /// Fails if the log will not be able to list changes, going by those of its `newest` version.
    async fn try_changes(&self, newest: Version) -> Result<()>;

    /// The first version committed at or after `time`, if there is one yet.
    async fn version_since(&self, time: Timestamp) -> Result<Option<Version>>;
}

/// A file's bytes. One that is gone is a `HistoryLost` error.
#[async_trait]
pub(crate) trait Blob: Send + Sync {
    /// A range, or the whole.
    async fn read(&self, range: Option<Range<u64>>) -> Result<Bytes>;

    async fn url(&self) -> Result<Secret>;
}

#[derive(Clone, PartialEq)]
pub(crate) struct Definition {
    pub protocol: Arc<Protocol>,
    pub metadata: Arc<Metadata>,
}

#[derive(Default)]
pub(crate) struct SnapshotRequest<'a> {
    /// `None` is the latest, which needs no history.
    pub version: Option<Version>,
    /// Repeats the ids of an earlier listing.
    pub scheme: Option<IdScheme>,
    pub hints: Option<(&'a TableSchema, &'a Scan)>,
}

/// What a share's file ids, and so their order, depend on.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct IdScheme {
    pub format: Format,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids: Option<Format>,
}

pub(crate) struct Listing {
    pub version: Version,
    /// In milliseconds.
    pub timestamp: Option<i64>,
    pub definition: Definition,
    pub files: Vec<DataFile>,
    pub scheme: Option<IdScheme>,
}

pub(crate) struct Commit {
    pub version: Version,
    /// In milliseconds. A share gives none for a version without files.
    pub timestamp: Option<i64>,
    pub definition: Definition,
    pub files: Vec<DataFile>,
    /// Whether the files hold changed rows only. If not, a rewritten file also holds rows that stayed.
    pub from_feed: bool,
    pub footprint: Footprint,
}

#[derive(Clone)]
pub(crate) struct DataFile {
    pub kind: FileKind,
    /// The same in one commit's add and remove of one file. Stored cursors depend on the order of ids.
    pub id: String,
    pub size: u64,
    /// `None` if a server left them out of a remove.
    pub partition_values: Option<PartitionValues>,
    pub stats: Option<String>,
    pub data: Arc<dyn Blob>,
    pub vector: Option<Vector>,
}

#[derive(Clone)]
pub(crate) struct Vector {
    pub descriptor: DeletionVector,
    /// `None` if it is inline.
    pub file: Option<Arc<dyn Blob>>,
}

impl DataFile {
    /// The rows outside the deletion vector, if the statistics say.
    pub(crate) fn live_rows(&self) -> Option<u64> {
        statistics::live_rows(self.stats.as_deref(), self.vector.as_ref().map(|vector| &vector.descriptor))
    }

    /// Null if there are none, or if they are not JSON.
    pub(crate) fn statistics(&self) -> Value {
        self.stats.as_ref().and_then(|stats| serde_json::from_str(stats).ok()).unwrap_or_default()
    }
}
