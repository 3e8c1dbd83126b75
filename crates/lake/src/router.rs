//! Sorts rows by partition, so that one file is open at a time however many partitions a batch has.
//!
//! The rows of the open partition pass straight through. The others are deferred to a sorter, which spills to disk.
//! Each record of that sort holds a partition's number, a serial number that keeps the input's order, and a *piece*:
//! many rows of that partition as Arrow IPC. So the rows are never taken out of their columns.

use std::sync::Arc;

use arrow::{
    array::{BooleanArray, RecordBatch, UInt32Array},
    compute::{concat_batches, filter_record_batch, not, take_record_batch},
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use deltatap_core::Result;
use deltatap_sort::{Numbering, RowCodec, SORT_MEMORY, Sorted, Sorter};

use crate::{FileSpec, Partition, memory_size};

const RECORD_HEADER_BYTES: usize = size_of::<u32>() + size_of::<u64>();
/// Rows are collected until each partition's piece would be about this large, so that it is worth a record.
const PIECE_BYTES: usize = 8 << 10;
const LEAST_UNSORTED_BYTES: usize = 4 << 20;
const MOST_UNSORTED_BYTES: usize = 16 << 20;

pub(crate) struct Router {
    spec: Arc<FileSpec>,
    codec: RowCodec,
    numbering: Numbering,
    partitions: Vec<Arc<Partition>>,
    unsorted: UnsortedRows,
    sorter: Sorter,
    records: u64,
}

/// Deferred rows that have not been cut into pieces yet.
#[derive(Default)]
struct UnsortedRows {
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// The partition of each row.
    numbers: Vec<u32>,
}

/// The rows that a router deferred, by partition and then in the order given.
pub(crate) struct DeferredRows {
    partitions: Vec<Arc<Partition>>,
    sorted: Sorted,
}

impl Router {
    pub(crate) fn new(spec: Arc<FileSpec>) -> Result<Self> {
        Ok(Self {
            codec: RowCodec::new(spec.partition_by.iter().map(|&column| &spec.schema.fields()[column]))?,
            numbering: Numbering::default(),
            partitions: Vec::new(),
            unsorted: UnsortedRows::default(),
            sorter: Sorter::new(SORT_MEMORY / 2),
            records: 0,
            spec,
        })
    }

    /// Returns the rows of the `open` partition and defers the others. If none is open, it takes the first row's.
    pub(crate) fn route(
        &mut self,
        batch: &RecordBatch,
        open: Option<Arc<Partition>>,
    ) -> Result<(Arc<Partition>, RecordBatch)> {
        let mut numbers = self.number(batch)?;
        let partition = |number: u32| &self.partitions[number as usize];
        let open = open.unwrap_or_else(|| partition(numbers[0]).clone());
        let is_open = |number: &u32| Arc::ptr_eq(partition(*number), &open);
        let passes: BooleanArray = numbers.iter().map(is_open).collect();
        let stored = batch.project(&self.spec.file_columns)?;
        numbers.retain(|number| !is_open(number));
        if !numbers.is_empty() {
            let others = filter_record_batch(&stored, &not(&passes)?)?;
            self.unsorted.bytes += memory_size(&others);
            self.unsorted.batches.push(others);
            self.unsorted.numbers.append(&mut numbers);
        }
        if self.unsorted.bytes >= (self.partitions.len() * PIECE_BYTES).clamp(LEAST_UNSORTED_BYTES, MOST_UNSORTED_BYTES)
        {
            self.move_to_sorter()?;
        }
        Ok((open, filter_record_batch(&stored, &passes)?))
    }

    /// The number of each row's partition. Partitions are numbered in the order in which they first appear.
    fn number(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let keys = self.codec.encode(batch.project(&self.spec.partition_by)?.columns())?;
        let numbers = self.numbering.assign(&keys, batch.num_rows());
        for (row, &number) in numbers.iter().enumerate() {
            if number as usize == self.partitions.len() {
                self.partitions.push(Arc::new(Partition::of(&self.spec, batch, row)?));
            }
        }
        Ok(numbers)
    }

    fn move_to_sorter(&mut self) -> Result<()> {
        let UnsortedRows { batches, numbers, .. } = std::mem::take(&mut self.unsorted);
        let rows = concat_batches(&self.spec.file_schema, &batches)?;
        drop(batches);
        let mut members = vec![Vec::new(); self.partitions.len()];
        numbers.into_iter().zip(0..).for_each(|(number, row)| members[number as usize].push(row));
        let mut record = Vec::new();
        for (members, number) in members.into_iter().zip(0_u32..).filter(|(members, _)| !members.is_empty()) {
            record.clear();
            let piece = take_record_batch(&rows, &UInt32Array::from(members))?;
            StreamWriter::try_new(&mut record, piece.schema_ref())?.write(&piece)?;
            self.sorter.push(&[&number.to_be_bytes(), &self.records.to_be_bytes(), &record])?;
            self.records += 1;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<DeferredRows> {
        self.move_to_sorter()?;
        Ok(DeferredRows { partitions: self.partitions, sorted: self.sorter.finish()? })
    }
}

impl DeferredRows {
    /// The next few pieces. The result is empty at the end.
    pub(crate) fn next(&mut self) -> Result<Vec<(Arc<Partition>, RecordBatch)>> {
        let mut pieces = Vec::new();
        let mut bytes = 0;
        while bytes < LEAST_UNSORTED_BYTES / 2
            && let Some(record) = self.sorted.next_record()?
        {
            let number = u32::from_be_bytes(*record.first_chunk().expect("a record starts with a number"));
            for piece in StreamReader::try_new(&record[RECORD_HEADER_BYTES..], None)? {
                pieces.push((self.partitions[number as usize].clone(), piece?));
            }
            bytes += record.len();
        }
        Ok(pieces)
    }
}
