//! The log of a shared table. It is read by signed URLs, or through its folder if the server offers nothing else.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Context, Result, Timestamp, Version};
use deltatap_sharing::{Client, TableName};
use deltatap_storage::StorageOptions;
use tokio::sync::OnceCell;

use super::{
    CommitFiles, Definition, Log, SnapshotFiles, SnapshotRequest, direct::DirectLog, directory::SharedFolder,
    errors::sharing_error, signed::SignedLog, table_client::TableClient,
};
use crate::trail::Footprint;

pub(crate) struct ShareLog {
    table: TableClient,
    signed: SignedLog,
    /// Set on first use. It holds `None` if the table is read by URL.
    directory: OnceCell<Option<DirectLog>>,
    storage: StorageOptions,
    context: Context,
}

impl ShareLog {
    pub(crate) fn new(client: Client, name: TableName, storage: StorageOptions, context: Context) -> Self {
        let table = TableClient { client, name };
        Self { signed: SignedLog::new(&table), table, directory: OnceCell::new(), storage, context }
    }

    async fn access(&self) -> Result<&dyn Log> {
        Ok(match self.directory.get_or_try_init(|| self.find_directory()).await? {
            Some(directory) => directory,
            None => &self.signed,
        })
    }

    async fn find_directory(&self) -> Result<Option<DirectLog>> {
        let TableClient { client, name } = &self.table;
        if self.table.latest_metadata().await?.location.is_none() {
            return Ok(None);
        }
        let tables = match client.tables(&name.share, &name.schema).await {
            Err(error) if error.is_transient() => return Err(sharing_error(error)),
            // A recipient that may not list tables can still read one by URL.
            listed => listed.unwrap_or_default(),
        };
        let Some(table) = tables.into_iter().find(|table| table.name.eq_ignore_ascii_case(&name.table)) else {
            return Ok(None);
        };
        let offers = |wanted: &str| table.access_modes.iter().flatten().any(|mode| mode.eq_ignore_ascii_case(wanted));
        Ok((offers("dir") && !offers("url")).then(|| {
            let auxiliary = table.auxiliary_locations.clone().unwrap_or_default();
            let folder = SharedFolder::new(self.table.clone(), self.storage.clone(), self.context.clone(), auxiliary);
            DirectLog::new(Arc::new(folder))
        }))
    }
}

#[async_trait]
impl Log for ShareLog {
    async fn head(&self) -> Result<Version> {
        self.access().await?.head().await
    }

    async fn definition(&self, version: Option<Version>) -> Result<(Version, Definition)> {
        self.access().await?.definition(version).await
    }

    async fn snapshot(&self, request: SnapshotRequest<'_>) -> Result<SnapshotFiles> {
        self.access().await?.snapshot(request).await
    }

    async fn commits(&self, first: Version, last: Version) -> Result<Vec<CommitFiles>> {
        self.access().await?.commits(first, last).await
    }

    async fn footprints(&self, first: Version, last: Version) -> Result<Vec<Footprint>> {
        self.access().await?.footprints(first, last).await
    }

    async fn try_changes(&self, newest: Version) -> Result<()> {
        self.access().await?.try_changes(newest).await
    }

    async fn version_since(&self, time: Timestamp) -> Result<Option<Version>> {
        self.access().await?.version_since(time).await
    }
}
