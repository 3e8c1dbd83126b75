//! Writes checkpoints of the log, so that readers need not replay all of it.

use std::{sync::Arc, time::Duration};

use arrow::{
    datatypes::{DataType, Field, Schema, SchemaRef},
    json::ReaderBuilder,
};
use deltatap_core::{Error, Result, tasks::blocking};
use deltatap_delta_log::{Action, Add, Remove, Snapshot};
use deltatap_lake::objects;
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::Compression,
    file::properties::WriterProperties,
};
use serde_json::json;

use crate::{
    millis, now,
    table::{Table, lines},
    target::properties::{self, CHECKPOINT_INTERVAL, FILE_RETENTION},
};

const DEFAULT_INTERVAL: usize = 100;
/// How long other engines expect a removed file to be remembered, unless the table says otherwise.
const DEFAULT_TOMBSTONE_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const BATCH_ACTIONS: usize = 4096;

impl Table {
    /// One is due if there is none since the last multiple of the interval, so a crash only delays it.
    pub(crate) async fn checkpoint_if_due(&mut self) -> Result<()> {
        let header = self.header();
        let interval = properties::count(&header.metadata, CHECKPOINT_INTERVAL).unwrap_or(DEFAULT_INTERVAL);
        let version = header.version.0;
        self.checkpoint_unless_since(version - version % interval.max(1) as u64).await.map(drop)
    }

    /// Writes one of the current version, unless there is one of `version` or later. Says whether it did.
    pub(crate) async fn checkpoint_unless_since(&mut self, version: u64) -> Result<bool> {
        if self.checkpointed < version {
            self.checkpointed = self.log.newest_checkpoint(None).await?.map_or(0, |newest| newest.0);
        }
        if self.checkpointed >= version {
            return Ok(false);
        }
        let (snapshot, version) = (self.snapshot.clone(), self.header().version);
        let life = properties::duration(&snapshot.header.metadata, FILE_RETENTION).unwrap_or(DEFAULT_TOMBSTONE_LIFE);
        let tombstones = self.log.tombstones(version, now().saturating_sub(millis(life))).await?;
        let (parquet, actions) = blocking(move || encode(&snapshot, tombstones)).await?;
        let folder = self.log.folder();
        objects::create(&folder.join(&format!("{:020}.checkpoint.parquet", version.0))?, parquet).await?;
        objects::overwrite(&folder.join("_last_checkpoint")?, json!({"version": version, "size": actions}).to_string())
            .await?;
        self.checkpointed = version.0;
        Ok(true)
    }
}

/// The file, and how many actions it has. They go through JSON, so that actions are defined once.
fn encode(snapshot: &Snapshot, tombstones: Vec<Remove>) -> Result<(Vec<u8>, i64)> {
    let header = &snapshot.header;
    let mut actions = [Action::Protocol((*header.protocol).clone()), Action::Metadata((*header.metadata).clone())]
        .into_iter()
        .chain(snapshot.txns().values().cloned().map(Action::Txn))
        .chain(snapshot.files().map(|file| Action::Add(Add { data_change: false, ..file.clone() })))
        .chain(tombstones.into_iter().map(|file| Action::Remove(Remove { data_change: false, ..file })))
        .peekable();
    let unencodable = |cause| Error::failed("cannot encode a checkpoint").caused_by(cause);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let (schema, mut parquet) = (schema(), Vec::new());
    let mut writer = ArrowWriter::try_new_with_options(&mut parquet, schema.clone(), options).map_err(unencodable)?;
    while actions.peek().is_some() {
        let json = lines(&actions.by_ref().take(BATCH_ACTIONS).collect::<Vec<_>>());
        for batch in ReaderBuilder::new(schema.clone()).build(&json[..])? {
            writer.write(&batch?).map_err(unencodable)?;
        }
    }
    let count = writer.close().map_err(unencodable)?.file_metadata().num_rows();
    Ok((parquet, count))
}

fn schema() -> SchemaRef {
    let of = |data_type: DataType| move |name: &str| Field::new(name, data_type.clone(), true);
    let [text, int, long, flag] = [DataType::Utf8, DataType::Int32, DataType::Int64, DataType::Boolean].map(of);
    let list = |name| Field::new_list(name, text("element"), true);
    let map = |name| Field::new_map(name, "key_value", text("key").with_nullable(false), text("value"), false, true);
    let group = |name, fields: &[Field]| Field::new_struct(name, fields.to_vec(), true);
    let vector = [text("storageType"), text("pathOrInlineDv"), int("offset"), int("sizeInBytes"), long("cardinality")];
    let file =
        [text("path"), map("partitionValues"), long("size"), flag("dataChange"), group("deletionVector", &vector)];
    let metadata = [
        text("id"),
        text("name"),
        text("description"),
        group("format", &[text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        map("configuration"),
        long("createdTime"),
    ];
    Arc::new(Schema::new(vec![
        group("txn", &[text("appId"), long("version"), long("lastUpdated")]),
        group("add", &[&file[..], &[long("modificationTime"), text("stats")]].concat()),
        group("remove", &[&file[..], &[long("deletionTimestamp"), flag("extendedFileMetadata")]].concat()),
        group("metaData", &metadata),
        group(
            "protocol",
            &[int("minReaderVersion"), int("minWriterVersion"), list("readerFeatures"), list("writerFeatures")],
        ),
    ]))
}
