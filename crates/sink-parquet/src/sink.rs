//! Looks at the folder, and opens a stream in it.

use std::time::Duration;

use async_trait::async_trait;
use deltatap_core::{Capabilities, Epoch, Error, Layout, Mode, Result, Sink, StreamId, TargetState, Writer};
use deltatap_lake::{Compression, FileSpec, Flavor, partition_columns, stored_schema, stream_digest};

use crate::{
    folder::{Folder, Newest},
    manifest::Manifest,
    publish::publish,
    writer::ParquetWriter,
};

const BATCH_INTERVAL: Duration = Duration::from_secs(60);
/// Each try that fails means that an older writer of the stream has just committed.
const OPEN_TRIES: usize = 20;

#[derive(Clone)]
pub(crate) struct ParquetSink {
    pub(crate) folder: Folder,
    pub(crate) partition_by: Vec<String>,
    pub(crate) compression: Compression,
}

impl ParquetSink {
    pub(crate) fn spec(&self, layout: &Layout) -> Result<FileSpec> {
        let schema = stored_schema(&layout.schema)?;
        let partition_by = partition_columns(&schema, &self.partition_by)?;
        FileSpec::new(schema, partition_by, Flavor::Hive, self.compression)
    }

    pub(crate) fn folded_partition_by(&self) -> Vec<String> {
        self.partition_by.iter().map(|name| name.to_lowercase()).collect()
    }

    /// Readers refuse a folder whose files are partitioned in different ways.
    pub(crate) fn check_partitions(&self, used: &[Vec<String>]) -> Result<()> {
        match used.iter().find(|used| **used != self.folded_partition_by()) {
            None => Ok(()),
            Some(used) => {
                let message = format!("the files in {} have `partition_by: [{}]`", self.folder.root, used.join(", "));
                Err(Error::config(message).help("set the same, or choose another `path`").at("partition_by"))
            }
        }
    }

    async fn look(&self) -> Result<(Newest, bool)> {
        let folder = &self.folder;
        let (newest, has_rows, ()) = tokio::try_join!(folder.newest(), folder.has_rows(), folder.refuse_delta_table())?;
        Ok((newest, has_rows))
    }
}

fn partitionings(newest: &Newest, has_rows: bool) -> Vec<Vec<String>> {
    newest.values().filter_map(|(_, manifest)| manifest.partition_by.clone().filter(|_| has_rows)).collect()
}

fn state(mut newest: Newest, stream: &str, has_rows: bool) -> TargetState {
    let (epoch, position) = newest.remove(stream).map(|(_, ours)| (ours.epoch, ours.position)).unwrap_or_default();
    let others = newest.into_values().filter_map(|(_, other)| Some((other.stream, other.position?))).collect();
    TargetState { epoch, position, target_gone: false, damage: None, has_rows, others }
}

#[async_trait]
impl Sink for ParquetSink {
    fn target(&self) -> String {
        self.folder.root.to_string()
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Append, Mode::Changes];
        Capabilities {
            modes,
            default_mode: Mode::Append,
            holds_position: true,
            ordered: false,
            batch_interval: Some(BATCH_INTERVAL),
        }
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        self.spec(layout)?;
        let (newest, has_rows) = self.look().await?;
        self.check_partitions(&partitionings(&newest, has_rows)).map(|()| Vec::new())
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        let (newest, has_rows) = tokio::try_join!(self.folder.newest(), self.folder.has_rows())?;
        Ok(state(newest, &stream_digest(stream), has_rows))
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let digest = stream_digest(stream);
        for _ in 0..OPEN_TRIES {
            let (newest, mut has_rows) = self.look().await?;
            let (format, stream) = (Manifest::FORMAT, stream.clone());
            let mut ours = Manifest { format, stream, epoch, position: None, partition_by: None, files: Vec::new() };
            let mut number = 1;
            if let Some((last_number, last)) = newest.get(&digest) {
                if last.epoch > epoch {
                    return Err(Error::replaced());
                }
                publish(&self.folder, &last.files).await?;
                has_rows = has_rows || self.folder.has_rows().await?;
                (number, ours.position) = (last_number + 1, last.position.clone());
                ours.partition_by = last.partition_by.clone().filter(|_| has_rows);
            }
            if self.folder.append(&digest, number, &ours).await? {
                let folder = &self.folder;
                tokio::try_join!(
                    folder.refuse_careless_store(&digest, number, &ours),
                    folder.remove_abandoned(&digest, number)
                )?;
                let writer = ParquetWriter::new(self.clone(), number, ours, partitionings(&newest, has_rows));
                return Ok((Box::new(writer), TargetState { epoch, ..state(newest, &digest, has_rows) }));
            }
        }
        Err(Error::transient(format!("another process keeps committing this stream to {}", self.folder.root)))
    }
}
