//! Sorts rows by partition, so that one file is open at a time however many partitions a batch has.
//!
//! Rows stay in columns. A record of the sort is a partition's number, a place in the input, and many rows as Arrow IPC.

use std::sync::Arc;

use arrow::{
    array::{BooleanArray, RecordBatch, UInt32Array},
    compute::{concat_batches, filter_record_batch, not, take_record_batch},
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use deltatap_core::Result;
use deltatap_sort::{Numbering, RowCodec, SORT_MEMORY, Sorted, Sorter};

use crate::{FileSpec, Partition, memory_size};

const HEADER: usize = size_of::<u32>() + size_of::<u64>();
/// Rows are gathered before they are cut up, so that each partition's piece is worth a record.
const PIECE_BYTES: usize = 8 << 10;
const LEAST_GATHERED: usize = 4 << 20;
const MOST_GATHERED: usize = 16 << 20;

pub(crate) struct Router {
    spec: Arc<FileSpec>,
    codec: RowCodec,
    numbering: Numbering,
    partitions: Vec<Arc<Partition>>,
    gathered: Gathered,
    sorter: Sorter,
    records: u64,
}

#[derive(Default)]
struct Gathered {
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// The partition of each row.
    numbers: Vec<u32>,
}

/// The rows that a router held back, by partition and then in the order given.
pub(crate) struct Held {
    partitions: Vec<Arc<Partition>>,
    sorted: Sorted,
}

impl Router {
    pub(crate) fn new(spec: Arc<FileSpec>) -> Result<Self> {
        Ok(Self {
            codec: RowCodec::new(spec.partition_by.iter().map(|&column| &spec.schema.fields()[column]))?,
            numbering: Numbering::default(),
            partitions: Vec::new(),
            gathered: Gathered::default(),
            sorter: Sorter::new(SORT_MEMORY / 2),
            records: 0,
            spec,
        })
    }

    /// Gives the rows of the `open` partition, or else of the first row's, and holds back the others.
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
        let stored = batch.project(&self.spec.stored)?;
        numbers.retain(|number| !is_open(number));
        if !numbers.is_empty() {
            let others = filter_record_batch(&stored, &not(&passes)?)?;
            self.gathered.bytes += memory_size(&others);
            self.gathered.batches.push(others);
            self.gathered.numbers.append(&mut numbers);
        }
        if self.gathered.bytes >= (self.partitions.len() * PIECE_BYTES).clamp(LEAST_GATHERED, MOST_GATHERED) {
            self.set_aside()?;
        }
        Ok((open, filter_record_batch(&stored, &passes)?))
    }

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

    fn set_aside(&mut self) -> Result<()> {
        let Gathered { batches, numbers, .. } = std::mem::take(&mut self.gathered);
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

    pub(crate) fn finish(mut self) -> Result<Held> {
        self.set_aside()?;
        Ok(Held { partitions: self.partitions, sorted: self.sorter.finish()? })
    }
}

impl Held {
    /// The next few pieces, and none at the end.
    pub(crate) fn next(&mut self) -> Result<Vec<(Arc<Partition>, RecordBatch)>> {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        while bytes < LEAST_GATHERED / 2
            && let Some(record) = self.sorted.next_record()?
        {
            let number = u32::from_be_bytes(*record.first_chunk().expect("a record starts with a number"));
            for piece in StreamReader::try_new(&record[HEADER..], None)? {
                pieces.push((self.partitions[number as usize].clone(), piece?));
            }
            bytes += record.len();
        }
        Ok(pieces)
    }
}
