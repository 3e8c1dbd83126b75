//! The table that is being planned: its name, its log, and how its definitions are read.

use std::sync::Arc;

use deltatap_core::{Error, Result, Version};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::WriterZone;

use crate::log::{Definition, Log};

pub(crate) struct SourceTable {
    /// Names the table in messages.
    pub name: Arc<str>,
    pub writer_zone: WriterZone,
    pub log: Box<dyn Log>,
}

impl SourceTable {
    /// Fails if deltatap cannot read a table with this definition.
    pub(super) fn schema(&self, definition: &Definition) -> Result<TableSchema> {
        TableSchema::new(&definition.protocol, &definition.metadata, self.writer_zone)
    }

    /// The table's id at a version, or at the latest.
    pub(super) async fn id_at(&self, version: Option<Version>) -> Result<String> {
        let (_, definition) = self.log.definition(version).await?;
        Ok(definition.metadata.id.clone())
    }

    /// Puts the table and the version in front of an error's message.
    pub(super) fn blame(&self, version: Version, error: Error) -> Error {
        error.about(format_args!("{}, version {version}", self.name))
    }
}
