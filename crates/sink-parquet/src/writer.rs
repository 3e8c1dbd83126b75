//! Stages one stream's batches and commits them.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Advance, Error, Layout, MicroBatch, PlainFile, Result, Staged, Write, Writer, WriterLimits};
use deltatap_lake::{DataFile, FileSpec, Staging, conform, stream_digest};
use futures::StreamExt;
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::{
    folder::Folder,
    manifest::{Entry, Manifest},
    publish::publish,
    sink::ParquetSink,
};

pub(crate) struct ParquetWriter {
    ledger: Arc<Ledger>,
    /// The number of the manifest that opened this writer.
    opened: u64,
    /// How the files that were there at that time are partitioned.
    partitionings: Vec<Vec<String>>,
    spec: Option<Arc<FileSpec>>,
}

struct Ledger {
    sink: ParquetSink,
    stream: String,
    /// Our last manifest and its number, once all its files are published.
    last: Mutex<(u64, Manifest)>,
}

struct StagedFiles {
    ledger: Arc<Ledger>,
    staging: Staging,
    files: Vec<DataFile>,
}

impl ParquetWriter {
    pub(crate) fn new(sink: ParquetSink, opened: u64, manifest: Manifest, partitionings: Vec<Vec<String>>) -> Self {
        let ledger = Ledger { sink, stream: stream_digest(&manifest.stream), last: Mutex::new((opened, manifest)) };
        Self { ledger: Arc::new(ledger), opened, partitionings, spec: None }
    }

    fn spec(&self) -> Result<Arc<FileSpec>> {
        self.spec.clone().ok_or_else(|| Error::failed("a batch was staged before the sink was prepared"))
    }

    fn staging(&self) -> Result<Staging> {
        let prefix = format!("{}{}", Folder::staged_prefix(&self.ledger.stream, self.opened), Uuid::new_v4().simple());
        let root = self.ledger.sink.folder.root.clone();
        Ok(Staging::new(root, self.spec()?, move |_, number| format!("{prefix}.{number}.staged")))
    }

    fn staged(&self, staging: Staging, files: Vec<DataFile>) -> Box<dyn Staged> {
        Box::new(StagedFiles { ledger: self.ledger.clone(), staging, files })
    }
}

#[async_trait]
impl Writer for ParquetWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        self.spec = Some(Arc::new(self.ledger.sink.spec(layout)?));
        self.ledger.sink.check_partitions(&self.partitionings)
    }

    /// Each part makes a file in every partition, so more parts would mean smaller files.
    fn limits(&self) -> WriterLimits {
        let parallelism = if self.ledger.sink.partition_by.is_empty() { 2 } else { 1 };
        WriterLimits { parallelism, ..WriterLimits::default() }
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        if batch.write != Write::Append {
            return Err(Error::config("Parquet files can only be added to").help("use `type: delta` for a mirror"));
        }
        let (staging, schema) = (self.staging()?, self.spec()?.schema.clone());
        let files = staging.write(batch.rows.map(move |rows| conform(&rows?, &schema)).boxed()).await?;
        Ok(self.staged(staging, files))
    }

    async fn stage_files(&self, _: Write, files: &[Arc<dyn PlainFile>]) -> Result<Option<Box<dyn Staged>>> {
        let staging = self.staging()?;
        Ok(staging.copy(files).await?.map(|files| self.staged(staging, files)))
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        self.ledger.commit(advance, None, &[]).await
    }
}

#[async_trait]
impl Staged for StagedFiles {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        self.ledger.commit(advance, Some(&self.staging), &self.files).await
    }
}

impl Ledger {
    async fn commit(&self, advance: Advance, staging: Option<&Staging>, files: &[DataFile]) -> Result<()> {
        let (folder, mut last) = (&self.sink.folder, self.last.lock().await);
        let sequence = last.1.position.as_ref().map_or(0, |position| position.sequence);
        // Without these looks, a folder that was deleted would go on from the middle, and rows whose staged file was
        // deleted would count as delivered.
        let (has_last, has_files) = tokio::try_join!(folder.has_manifest(&self.stream, last.0), self.has_all(files))?;
        if sequence != advance.from || !has_last || !has_files {
            return Err(self.surprise(&last.1).await?);
        }
        let (number, batch) = (last.0 + 1, Uuid::new_v4().simple());
        let entry = |file: &DataFile| Entry {
            staged: file.path.clone(),
            published: format!("{}part-{number:010}-{:05}-{batch}.parquet", file.partition.folder, file.number),
            size: file.size,
        };
        let mut manifest = Manifest { position: Some(advance.to), ..last.1.clone() };
        if !files.is_empty() {
            manifest.partition_by = Some(self.sink.folded_partition_by());
            manifest.files = files.iter().map(entry).collect();
        }
        staging.inspect(|staging| staging.keep());
        if !folder.append(&self.stream, number, &manifest).await? {
            return Err(self.surprise(&last.1).await?);
        }
        if let Some(lost) = publish(folder, &std::mem::take(&mut manifest.files)).await?.first() {
            return Err(Error::failed(format!("{} was deleted as it was committed", folder.root.join(&lost.staged)?))
                .help("let nothing else delete from `_deltatap`; to get its rows, empty the folder and run again"));
        }
        *last = (number, manifest);
        Ok(())
    }

    async fn has_all(&self, files: &[DataFile]) -> Result<bool> {
        if files.is_empty() {
            return Ok(true);
        }
        let staged = self.sink.folder.staged_paths().await?;
        Ok(files.iter().all(|file| staged.contains(&file.path)))
    }

    async fn surprise(&self, ours: &Manifest) -> Result<Error> {
        Ok(match self.sink.folder.newest().await?.get(&self.stream) {
            Some((_, newest)) if newest.epoch > ours.epoch => Error::replaced(),
            _ => {
                Error::transient(format!("the stream's own files in {} are not as it left them", self.sink.folder.root))
            }
        })
    }
}
