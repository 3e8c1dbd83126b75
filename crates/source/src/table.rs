//! Looks at a table without following it.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::SchemaRef;
use chrono::TimeDelta;
use deltatap_core::{Cursor, Error, Result, Rows, ScanFor, Secret, Source, Timestamp, Version};
use deltatap_delta_log::Schema;

use crate::{
    cursor::{TableCursor, head_at},
    log::{Definition, SnapshotRequest},
    plan::Planner,
};

/// A table, opened by [`SharingFactory::open`](crate::SharingFactory::open) or
/// [`DeltaFactory::open`](crate::DeltaFactory::open). A `version` of `None` is the latest, which needs no history.
#[derive(Clone)]
pub struct TableReader(Arc<Planner>);

#[derive(Debug, Clone)]
pub struct Details {
    pub id: String,
    pub version: Version,
    pub description: Option<String>,
    pub schema: Schema,
    pub partition_columns: Vec<String>,
    /// The reader and writer features that the table names, sorted.
    pub features: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub has_change_feed: bool,
}

pub struct SnapshotRows {
    pub version: Version,
    /// The whole table's schema, as it was given to `scan_for`.
    pub schema: SchemaRef,
    /// Inserts, as [change rows](deltatap_core::change) of the scan's columns.
    pub rows: Rows,
}

impl TableReader {
    pub(crate) fn new(planner: Planner) -> Self {
        Self(Arc::new(planner))
    }

    pub fn source(&self) -> Arc<dyn Source> {
        self.0.clone()
    }

    /// The table's name in messages.
    pub fn name(&self) -> &str {
        &self.0.table
    }

    pub async fn newest_version(&self) -> Result<Version> {
        self.0.log.head().await
    }

    /// The head that the table had at `version`, to plan changes up to.
    pub fn head_at(&self, version: Version) -> Cursor {
        head_at(version)
    }

    /// Works for a table whose rows cannot be read, too.
    pub async fn details(&self, version: Option<Version>) -> Result<Details> {
        let (version, Definition { protocol, metadata }) = self.0.log.definition(version).await?;
        let mut features: Vec<_> =
            [&protocol.reader_features, &protocol.writer_features].into_iter().flatten().flatten().cloned().collect();
        features.sort();
        features.dedup();
        Ok(Details {
            id: metadata.id.clone(),
            version,
            description: metadata.description.clone(),
            schema: metadata.schema()?,
            partition_columns: metadata.partition_columns.clone(),
            features,
            properties: metadata.configuration.clone(),
            has_change_feed: metadata.has_change_feed(),
        })
    }

    /// The first version committed at or after `time`, or `None` if there is none yet.
    pub async fn version_at_or_after(&self, time: Timestamp) -> Result<Option<Version>> {
        self.0.log.version_since(time).await
    }

    /// The last version committed at or before `time`.
    pub async fn version_at_or_before(&self, time: Timestamp) -> Result<Version> {
        let latest = self.0.log.head().await?;
        // Commit times are whole milliseconds.
        let spare = TimeDelta::nanoseconds((time.0.timestamp_subsec_nanos() % 1_000_000).into());
        match self.version_at_or_after(Timestamp(time.0 - spare + TimeDelta::milliseconds(1))).await? {
            None => Ok(latest),
            Some(Version(0)) => {
                Err(Error::config(format!("{} did not exist yet at {time}", self.0.table)).help("give a later time"))
            }
            Some(Version(later)) => Ok(Version(later - 1)),
        }
    }

    /// Where the data files are. A share's URLs are signed, and expire.
    pub async fn file_urls(&self, version: Option<Version>) -> Result<Vec<Secret>> {
        let mut files = self.0.log.snapshot(SnapshotRequest { version, ..Default::default() }).await?.files;
        files.sort_by(|a, b| a.id.cmp(&b.id));
        let mut urls = Vec::new();
        for file in files {
            urls.push(file.data.url().await?);
        }
        Ok(urls)
    }

    pub async fn snapshot(&self, version: Option<Version>, scan_for: ScanFor<'_>) -> Result<SnapshotRows> {
        let scan = self.0.scan_snapshot(version, None, &TableCursor::default(), scan_for).await?;
        Ok(SnapshotRows { version: scan.version, schema: scan.shape.arrow.clone(), rows: scan.rows(&scan.files) })
    }
}
