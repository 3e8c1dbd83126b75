//! Opens the tables of one `sharing` source, which all use the same client and settings.

use std::time::Duration;

use deltatap_core::Context;
use deltatap_delta_log::WriterZone;
use deltatap_sharing::{Client, TableName};
use deltatap_storage::StorageOptions;

use crate::{
    log::{ShareLog, SharedDownloads},
    plan::{DeltaSource, Follow, Rechecks, SourceTable},
};

/// The source's `type`.
pub(crate) const SHARING: &str = "sharing";

pub(crate) struct SharedTables {
    pub client: Client,
    /// The source's `table` as it was typed, so it may hold `*`.
    pub name: TableName,
    pub follow: Follow,
    pub writer_zone: WriterZone,
    pub storage: StorageOptions,
    pub context: Context,
}

impl SharedTables {
    pub(crate) fn open(&self, name: TableName) -> DeltaSource {
        let log = ShareLog::new(self.client.clone(), name.clone(), self.storage.clone(), self.context.clone());
        DeltaSource {
            kind: SHARING,
            default_poll: Duration::from_secs(10),
            follow: self.follow.clone(),
            table: SourceTable {
                name: name.to_string().into(),
                writer_zone: self.writer_zone,
                log: SharedDownloads::between(self.context.sinks, Box::new(log)),
            },
            client: Some(self.client.clone()),
            rechecks: Rechecks::default(),
        }
    }
}
