//! A shared table, read by signed URLs, or through its folder if it offers nothing else.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Context, Error, Result, Timestamp, Version};
use deltatap_sharing::{self as sharing, Client, ErrorKind, TableName};
use deltatap_storage::StorageOptions;
use tokio::sync::OnceCell;

use super::{Commit, Definition, DirectLog, Listing, Log, SnapshotRequest, directory::Directory, signed::SignedLog};
use crate::trail::Footprint;

pub(crate) struct ShareLog {
    signed: SignedLog,
    directory: OnceCell<Option<DirectLog>>,
    storage: StorageOptions,
    context: Context,
}

impl ShareLog {
    pub(crate) fn new(client: Client, name: TableName, storage: StorageOptions, context: Context) -> Self {
        Self { signed: SignedLog::new(client, name), directory: OnceCell::new(), storage, context }
    }

    async fn access(&self) -> Result<&dyn Log> {
        Ok(match self.directory.get_or_try_init(|| self.find_directory()).await? {
            Some(directory) => directory,
            None => &self.signed,
        })
    }

    async fn find_directory(&self) -> Result<Option<DirectLog>> {
        let SignedLog { client, name, .. } = &self.signed;
        if self.signed.latest().await?.location.is_none() {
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
            let (storage, context) = (self.storage.clone(), self.context.clone());
            let auxiliary = table.auxiliary_locations.clone().unwrap_or_default();
            DirectLog::new(Arc::new(Directory::new(client.clone(), name.clone(), storage, context, auxiliary)))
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

    async fn snapshot(&self, request: SnapshotRequest<'_>) -> Result<Listing> {
        self.access().await?.snapshot(request).await
    }

    async fn commits(&self, first: Version, last: Version) -> Result<Vec<Commit>> {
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

/// Gives a sharing client's error its kind and its remedy.
pub(crate) fn sharing_error(error: sharing::Error) -> Error {
    let message = error.to_string();
    match error.kind() {
        _ if error.is_transient() => Error::transient(message)
            .after(error.retry_after())
            .help("if it lasts, check the network, any proxy, and that the provider's server is up"),
        ErrorKind::Invalid => Error::config(message),
        ErrorKind::Unauthorized => Error::unauthorized(message).help("ask the provider for a new profile"),
        ErrorKind::UrlRefused => Error::unauthorized(message)
            .help("new URLs were refused too: ask the provider whether its storage admits this network"),
        ErrorKind::FileNotFound => Error::history_lost(message).help(super::VACUUMED),
        ErrorKind::Certificate => Error::config(message).help("give the server's authority in `tls.ca_file`"),
        ErrorKind::Server if error.status() == Some(404) => {
            Error::config(message).help("check the name against `deltatap ls PROFILE`, and the profile's endpoint")
        }
        _ => Error::failed(message).help("show this to the table's provider"),
    }
}
