//! A lane decodes some of a row group's columns, a batch at a time, off the async threads.

use std::{
    io::{BufReader, BufWriter, Seek},
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, BinaryArray, RecordBatch, new_null_array},
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use deltatap_core::{
    Error, Result,
    tasks::{Task, blocking},
};
use deltatap_delta_log::{DeltaType, text_as_bytes};
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection},
};

use super::{chunks::Chunks, damage::damaged, file::OpenFile};

pub(super) struct Lane {
    /// Where its arrays belong in a batch of change rows.
    pub columns: Vec<usize>,
    next: Box<dyn FnMut() -> Result<Vec<ArrayRef>> + Send>,
}

/// A column in use that the file stores.
#[derive(Clone, Copy)]
pub(super) struct StoredColumn {
    /// Its index in a batch of change rows.
    pub column: usize,
    /// Its index among the file's top-level fields.
    pub root: usize,
}

/// What one lane decodes.
pub(super) struct Decoding {
    pub file: Arc<OpenFile>,
    pub chunks: Chunks,
    /// The row group's index.
    pub group: usize,
    /// `None` for every row.
    pub selection: Option<RowSelection>,
    pub batch_rows: usize,
    /// In the file's order.
    pub stored: Vec<StoredColumn>,
}

impl Lane {
    pub(super) fn decoding(decoding: Decoding, footer: &ArrowReaderMetadata) -> Result<Self> {
        let columns = decoding.stored.iter().map(|stored| stored.column).collect();
        let mut reader = decoding.reader(footer, 0)?;
        let mut rows_done = 0;
        let next = move || {
            let mut batch = reader.next();
            // The decoder refuses a whole batch for one byte that is not UTF-8. So the rest is read with text as bytes,
            // which lets the bad rows be told from the others. A damaged file fails again.
            if matches!(batch, Some(Err(_))) && !decoding.chunks.has_failed_to_fetch() {
                reader = decoding.reader(&text_as_bytes(&decoding.file.footer).map_err(damaged)?, rows_done)?;
                batch = reader.next();
            }
            let batch = batch.ok_or_else(|| damaged("it has fewer rows than its footer says"))?;
            let batch = batch.map_err(|error| decoding.chunks.explain(error))?;
            rows_done += batch.num_rows();
            decoding
                .stored
                .iter()
                .zip(batch.columns())
                .map(|(stored, array)| decoding.convert(*stored, array))
                .collect()
        };
        Ok(Self { columns, next: Box::new(next) })
    }

    /// One lane that gives the columns of all `lanes`.
    pub(super) fn side_by_side(mut lanes: Vec<Self>) -> Self {
        let columns = lanes.iter().flat_map(|lane| lane.columns.clone()).collect();
        let next = move || Ok(lanes.iter_mut().map(|lane| (lane.next)()).collect::<Result<Vec<_>>>()?.concat());
        Self { columns, next: Box::new(next) }
    }

    /// Starts decoding the next batch. The task gives the lane back with the batch.
    pub(super) fn step(mut self) -> Task<(Self, Vec<ArrayRef>)> {
        blocking(move || (self.next)().map(|arrays| (self, arrays))).on_panic(damaged)
    }

    /// Decodes all of its `rows` into an unnamed temporary file, and gives a lane that reads them back.
    pub(super) fn spill(mut self, rows: usize) -> Task<Self> {
        blocking(move || {
            let mut next_batch = || -> Result<RecordBatch> {
                let arrays = (self.next)()?.into_iter().map(|array| ("", array, true));
                RecordBatch::try_from_iter_with_nullable(arrays).map_err(damaged)
            };
            let mut batch = next_batch()?;
            let file = BufWriter::new(tempfile::tempfile().map_err(spill_failed)?);
            let mut writer = StreamWriter::try_new(file, batch.schema_ref()).map_err(spill_failed)?;
            let mut written = 0;
            loop {
                writer.write(&batch).map_err(spill_failed)?;
                written += batch.num_rows();
                if written >= rows {
                    break;
                }
                batch = next_batch()?;
            }
            let reopen = || {
                let mut file = writer.into_inner()?.into_inner().map_err(|error| error.into_error())?;
                file.rewind()?;
                StreamReader::try_new(BufReader::new(file), None)
            };
            let mut reader = reopen().map_err(spill_failed)?;
            let next = move || {
                let batch = reader.next().ok_or_else(|| damaged("its columns differ in length"))?;
                Ok(batch.map_err(spill_failed)?.columns().to_vec())
            };
            Ok(Self { columns: self.columns, next: Box::new(next) })
        })
        .on_panic(damaged)
    }
}

impl Decoding {
    fn reader(&self, footer: &ArrowReaderMetadata, skipped_rows: usize) -> Result<ParquetRecordBatchReader> {
        let roots = self.stored.iter().map(|stored| stored.root);
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.chunks.clone(), footer.clone())
            .with_projection(ProjectionMask::roots(footer.parquet_schema(), roots))
            .with_row_groups(vec![self.group])
            .with_batch_size(self.batch_rows);
        if let Some(selection) = &self.selection {
            builder = builder.with_row_selection(selection.clone());
        }
        if skipped_rows > 0 {
            builder = builder.with_offset(skipped_rows);
        }
        builder.build().map_err(damaged)
    }

    /// Gives a decoded column the type that it has in the table.
    fn convert(&self, StoredColumn { column, root }: StoredColumn, array: &ArrayRef) -> Result<ArrayRef> {
        let projection = &self.file.projection;
        let wanted = projection.schema.field(column);
        let field = projection.scan.columns.get(column).map(|&index| &projection.table_schema.fields[index]);
        // The one stored column that is not the table's is a change file's `_change_type`.
        let delta = field.map_or(&DeltaType::String, |field| &field.data_type);
        let decode_text = |bytes: &BinaryArray| Ok(projection.invalid_text.decode(bytes));
        match self.file.columns.convert(root, array, delta, wanted.data_type(), &decode_text) {
            Err(_) if field.is_some() && column >= projection.exact => {
                Ok(new_null_array(wanted.data_type(), array.len()))
            }
            converted => converted.map_err(|cause| {
                Error::data(format!("cannot read the column `{}` exactly", wanted.name()))
                    .caused_by(cause)
                    .help("leave the column out of `select`, or ask the table's owner to rewrite the file")
            }),
        }
    }
}

fn spill_failed(cause: impl Into<ArrowError>) -> Error {
    Error::failed(format!("cannot keep a wide table's columns in {}", std::env::temp_dir().display()))
        .caused_by(cause.into())
        .help("set TMPDIR to a writable folder with free space")
}
