//! Keeps a batch's rows in an unnamed temporary file, so that any of them can be read again.

use std::{
    fmt::Display,
    fs::File,
    io::{BufReader, Seek, SeekFrom},
    ops::Range,
    sync::{Arc, Mutex},
};

use arrow::{
    array::RecordBatch,
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use deltatap_core::{Error, Result, Rows, tasks::blocking};
use futures::StreamExt;

pub(super) struct Spool {
    file: Arc<Mutex<File>>,
    /// Each Arrow batch's rows, and where in the file it starts.
    batches: Vec<(Range<usize>, u64)>,
}

impl Spool {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { file: Arc::new(Mutex::new(tempfile::tempfile().map_err(failed)?)), batches: Vec::new() })
    }

    pub(super) fn len(&self) -> usize {
        self.batches.last().map_or(0, |(rows, _)| rows.end)
    }

    pub(super) async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let file = self.file.clone();
        let rows = self.len()..self.len() + batch.num_rows();
        let offset = blocking(move || write(&mut file.lock().expect("no holder panics"), &batch).map_err(failed));
        self.batches.push((rows, offset.await?));
        Ok(())
    }

    pub(super) fn rows(&self, wanted: Range<usize>) -> Rows {
        let piece = |(rows, offset): &(Range<usize>, u64)| {
            let start = rows.start.max(wanted.start);
            let end = rows.end.min(wanted.end);
            (start < end).then(|| (self.file.clone(), *offset, start - rows.start, end - start))
        };
        let pieces = futures::stream::iter(self.batches.iter().filter_map(piece).collect::<Vec<_>>());
        let read_piece = |(file, offset, skipped, count): (Arc<Mutex<File>>, _, _, _)| {
            blocking(move || {
                Ok(read(&mut file.lock().expect("no holder panics"), offset).map_err(failed)?.slice(skipped, count))
            })
        };
        pieces.then(read_piece).boxed()
    }
}

fn write(file: &mut File, batch: &RecordBatch) -> Result<u64, ArrowError> {
    let offset = file.seek(SeekFrom::End(0))?;
    let mut writer = StreamWriter::try_new_buffered(file, batch.schema_ref())?;
    writer.write(batch)?;
    writer.finish()?;
    writer.flush().map(|()| offset)
}

fn read(file: &mut File, offset: u64) -> Result<RecordBatch, ArrowError> {
    file.seek(SeekFrom::Start(offset))?;
    let batch = StreamReader::try_new(BufReader::new(file), None)?.next();
    batch.unwrap_or_else(|| Err(ArrowError::IpcError("the file ends early".into())))
}

fn failed(cause: impl Display) -> Error {
    Error::failed(format!("cannot keep a batch in {}: {cause}", std::env::temp_dir().display()))
        .help("set TMPDIR to a writable folder with free space")
}
