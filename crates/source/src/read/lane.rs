//! Some of a row group's columns, a batch at a time, off the async threads.

use std::{
    io::{BufReader, BufWriter, Seek},
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, RecordBatch, new_null_array},
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use deltatap_core::{Error, Result};
use deltatap_delta_log::DeltaType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::{Projection, ahead::Task, chunks::Chunks, conform::conform, damaged};

pub(super) struct Lane {
    /// Where its arrays belong in a batch of change rows.
    pub columns: Vec<usize>,
    next: Box<dyn FnMut() -> Result<Vec<ArrayRef>> + Send>,
}

impl Lane {
    pub(super) fn decoding(
        mut reader: ParquetRecordBatchReader,
        chunks: Chunks,
        columns: Vec<usize>,
        projection: Arc<Projection>,
    ) -> Self {
        let targets = columns.clone();
        let next = move || {
            let batch = reader.next().ok_or_else(|| damaged("it has fewer rows than its footer says"))?;
            let batch = batch.map_err(|error| chunks.explain(error))?;
            targets.iter().zip(batch.columns()).map(|(column, array)| fit(&projection, *column, array)).collect()
        };
        Self { columns, next: Box::new(next) }
    }

    pub(super) fn side_by_side(mut lanes: Vec<Self>) -> Self {
        let columns = lanes.iter().flat_map(|lane| lane.columns.clone()).collect();
        let next = move || Ok(lanes.iter_mut().map(|lane| (lane.next)()).collect::<Result<Vec<_>>>()?.concat());
        Self { columns, next: Box::new(next) }
    }

    pub(super) fn step(mut self) -> Task<(Self, Vec<ArrayRef>)> {
        Task::blocking(move || (self.next)().map(|arrays| (self, arrays)))
    }

    /// Decodes all of its `rows` into an unnamed temporary file, and gives a lane that reads them back.
    pub(super) fn spill(mut self, rows: usize) -> Task<Self> {
        Task::blocking(move || {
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
    }
}

fn fit(projection: &Projection, column: usize, array: &ArrayRef) -> Result<ArrayRef> {
    let wanted = projection.schema.field(column);
    let field = projection.scan.columns.get(column).map(|&index| &projection.shape.fields[index]);
    match conform(array, field.map_or(&DeltaType::String, |field| &field.data_type), wanted.data_type()) {
        Err(_) if field.is_some() && column >= projection.exact => Ok(new_null_array(wanted.data_type(), array.len())),
        fitted => fitted.map_err(|cause| {
            Error::data(format!("cannot read the column `{}` exactly", wanted.name()))
                .caused_by(cause)
                .help("leave the column out of `select`, or ask the table's owner to rewrite the file")
        }),
    }
}

fn spill_failed(cause: impl Into<ArrowError>) -> Error {
    Error::failed(format!("cannot keep a wide table's columns in {}", std::env::temp_dir().display()))
        .caused_by(cause.into())
        .help("set TMPDIR to a writable folder with free space")
}
