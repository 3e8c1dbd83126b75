//! Writes rows to data files in bounded memory.
//!
//! Rows of one partition at a time stream to a task that encodes and uploads them. Those of other partitions wait in
//! a [`Router`], and follow when the input ends.

use std::sync::Arc;

use arrow::array::RecordBatch;
use deltatap_core::{
    Result,
    tasks::{blocking, ended_early},
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    DataFile, Partition,
    encoder::ParquetEncoder,
    memory_size,
    new_files::NewFiles,
    router::{DeferredRows, Router},
    statistics::summarise,
};

/// How much is encoded at a time.
const CHUNK_BYTES: usize = 2 << 20;
/// How many files of one chunk each may be on their way to the store.
const SMALL_FILES_IN_FLIGHT: usize = 8;

pub struct DataWriter {
    new_files: Arc<NewFiles>,
    router: Option<Router>,
    open: Option<PartitionRun>,
    tasks: JoinSet<Result<Vec<DataFile>>>,
    written: Vec<DataFile>,
}

/// Consecutive rows of one partition, on their way to the task that writes their files.
struct PartitionRun {
    partition: Arc<Partition>,
    chunks: mpsc::Sender<Vec<RecordBatch>>,
    chunk: Vec<RecordBatch>,
    chunk_bytes: usize,
    /// Whether the run has filled a chunk. A large run holds more memory, so fewer may be in flight.
    is_large: bool,
}

impl DataWriter {
    pub(crate) fn new(new_files: Arc<NewFiles>) -> Result<Self> {
        let spec = new_files.spec();
        let router = (!spec.partition_by.is_empty()).then(|| Router::new(spec.clone())).transpose()?;
        Ok(Self { new_files, router, open: None, tasks: JoinSet::new(), written: Vec::new() })
    }

    /// Takes rows that have the spec's schema. After an error, the writer must not be used again.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let open = self.open.as_ref().map(|run| run.partition.clone());
        let Some(mut router) = self.router.take() else { return self.push(open.unwrap_or_default(), batch).await };
        let ((partition, batch), router) = blocking(move || Ok((router.route(&batch, open)?, router))).await?;
        self.router = Some(router);
        self.push(partition, batch).await
    }

    /// As [`write`](Self::write), for rows that all belong to `partition`. Its values keep the text that they are
    /// given.
    pub async fn write_to(&mut self, partition: &Arc<Partition>, batch: RecordBatch) -> Result<()> {
        if self.open.as_ref().is_some_and(|run| run.partition != *partition) {
            self.cut().await?;
        }
        self.push(partition.clone(), batch.project(&self.new_files.spec().file_columns)?).await
    }

    /// Ends the open file, so that the next rows start another.
    pub async fn cut(&mut self) -> Result<()> {
        self.send().await?;
        let is_large = self.open.take().is_some_and(|run| run.is_large);
        self.wait_until(if is_large { 1 } else { SMALL_FILES_IN_FLIGHT }).await
    }

    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        if let Some(router) = self.router.take() {
            let read = |mut deferred: DeferredRows| blocking(move || Ok((deferred.next()?, deferred)));
            let mut next = read(blocking(move || router.finish()).await?);
            while let (pieces, deferred) = next.await?
                && !pieces.is_empty()
            {
                next = read(deferred);
                for (partition, batch) in pieces {
                    if self.open.as_ref().is_some_and(|run| !Arc::ptr_eq(&run.partition, &partition)) {
                        self.cut().await?;
                    }
                    self.push(partition, batch).await?;
                }
            }
        }
        self.cut().await?;
        self.wait_until(0).await?;
        self.new_files.make_durable(self.written).await
    }

    async fn push(&mut self, partition: Arc<Partition>, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let run = self.open.get_or_insert_with(|| {
            let (chunks, receiver) = mpsc::channel(1);
            self.tasks.spawn(write_run(self.new_files.clone(), partition.clone(), receiver));
            PartitionRun { partition, chunks, chunk: Vec::new(), chunk_bytes: 0, is_large: false }
        });
        run.chunk_bytes += memory_size(&batch);
        run.chunk.push(batch);
        if run.chunk_bytes < CHUNK_BYTES {
            return Ok(());
        }
        run.is_large = true;
        self.send().await
    }

    async fn send(&mut self) -> Result<()> {
        let Some(run) = self.open.as_mut().filter(|run| !run.chunk.is_empty()) else { return Ok(()) };
        run.chunk_bytes = 0;
        match run.chunks.send(std::mem::take(&mut run.chunk)).await {
            Ok(()) => Ok(()),
            // The task has failed. Joining it returns its error.
            Err(_) => self.wait_until(0).await,
        }
    }

    /// Waits until at most `running` tasks are left.
    async fn wait_until(&mut self, running: usize) -> Result<()> {
        while self.tasks.len() > running
            && let Some(files) = self.tasks.join_next().await
        {
            self.written.extend(files.map_err(ended_early)??);
        }
        Ok(())
    }
}

/// Writes one run's chunks, and starts another file whenever one is full.
async fn write_run(
    new_files: Arc<NewFiles>,
    partition: Arc<Partition>,
    mut chunks: mpsc::Receiver<Vec<RecordBatch>>,
) -> Result<Vec<DataFile>> {
    let mut files = Vec::new();
    while let Some(first) = chunks.recv().await {
        let (mut file, mut upload) = new_files.create(partition.clone()).await?;
        let mut encoder = start_encoder(new_files.clone(), first.clone()).await?;
        let mut next = Some(first);
        while let Some(chunk) = next {
            let bytes;
            (bytes, encoder) = blocking(move || Ok((encoder.write(&chunk)?, encoder))).await?;
            file.size += upload.write(bytes).await?;
            next = if encoder.is_full() { None } else { chunks.recv().await };
        }
        let (bytes, footer) = blocking(move || encoder.finish()).await?;
        file.statistics = summarise(new_files.spec(), &footer);
        file.size += upload.write(bytes).await?;
        upload.finish().await?;
        files.push(file);
    }
    Ok(files)
}

async fn start_encoder(new_files: Arc<NewFiles>, sample: Vec<RecordBatch>) -> Result<ParquetEncoder> {
    blocking(move || ParquetEncoder::new(new_files.spec().clone(), new_files.properties(&sample)?)).await
}
