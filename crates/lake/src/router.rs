//! Sorts rows by partition, so that one file is open at a time however many partitions a batch has.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    compute::filter_record_batch,
};
use deltatap_core::Result;
use deltatap_sort::{RowBuffer, RowCodec, SORT_MEMORY, Sorted, Sorter};

use crate::{FileSpec, Partition};

/// A record is its partition's number, its place in the input, and the row.
const HEADER: usize = size_of::<u32>() + size_of::<u64>();

pub(crate) struct Router {
    spec: Arc<FileSpec>,
    partition_codec: RowCodec,
    row_codec: RowCodec,
    numbers: HashMap<Vec<u8>, u32>,
    partitions: Vec<Arc<Partition>>,
    sorter: Sorter,
    held: u64,
}

/// The rows that a router held back, by partition and then in the order given.
pub(crate) struct Held {
    spec: Arc<FileSpec>,
    row_codec: RowCodec,
    partitions: Vec<Arc<Partition>>,
    sorted: Sorted,
    current: usize,
    rows: RowBuffer,
}

impl Router {
    pub(crate) fn new(spec: Arc<FileSpec>) -> Result<Self> {
        Ok(Self {
            partition_codec: RowCodec::new(spec.partition_by.iter().map(|&column| &spec.schema.fields()[column]))?,
            row_codec: RowCodec::new(spec.file_schema.fields())?,
            numbers: HashMap::new(),
            partitions: Vec::new(),
            sorter: Sorter::new(SORT_MEMORY / 2),
            held: 0,
            spec,
        })
    }

    /// Gives the rows of the `open` partition, or else of the first row's, and holds back the others.
    pub(crate) fn route(
        &mut self,
        batch: &RecordBatch,
        open: Option<Arc<Partition>>,
    ) -> Result<(Arc<Partition>, RecordBatch)> {
        let numbers = self.number(batch)?;
        let partition = |number: u32| &self.partitions[number as usize];
        let open = open.unwrap_or_else(|| partition(numbers[0]).clone());
        let passes: BooleanArray = numbers.iter().map(|&number| Arc::ptr_eq(partition(number), &open)).collect();
        let stored = batch.project(&self.spec.stored)?;
        if passes.false_count() > 0 {
            let rows = self.row_codec.encode(stored.columns())?;
            for row in (0..numbers.len()).filter(|&row| !passes.value(row)) {
                self.sorter.push(&[&numbers[row].to_be_bytes(), &self.held.to_be_bytes(), rows.row(row)])?;
                self.held += 1;
            }
        }
        Ok((open, filter_record_batch(&stored, &passes)?))
    }

    fn number(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let keys = self.partition_codec.encode(batch.project(&self.spec.partition_by)?.columns())?;
        let number = |row| match self.numbers.get(keys.row(row)) {
            Some(&number) => Ok(number),
            None => {
                let number = self.partitions.len() as u32;
                self.partitions.push(Arc::new(Partition::of(&self.spec, batch, row)?));
                self.numbers.insert(keys.row(row).to_vec(), number);
                Ok(number)
            }
        };
        (0..batch.num_rows()).map(number).collect()
    }

    pub(crate) fn finish(self) -> Result<Held> {
        let Self { spec, row_codec, partitions, sorter, .. } = self;
        Ok(Held { spec, row_codec, partitions, sorted: sorter.finish()?, current: 0, rows: RowBuffer::default() })
    }
}

impl Held {
    pub(crate) fn next(&mut self) -> Result<Option<(Arc<Partition>, RecordBatch)>> {
        loop {
            let record = self.sorted.next_record()?;
            let number = record.and_then(<[u8]>::first_chunk).map(|number| u32::from_be_bytes(*number) as usize);
            let mut ready = None;
            if !self.rows.is_empty() && (number != Some(self.current) || self.rows.is_full()) {
                let batch =
                    RecordBatch::try_new(self.spec.file_schema.clone(), self.row_codec.decode(&mut self.rows)?)?;
                ready = Some((self.partitions[self.current].clone(), batch));
            }
            if let Some((record, number)) = record.zip(number) {
                self.current = number;
                self.rows.push(&[&record[HEADER..]]);
            }
            if ready.is_some() || record.is_none() {
                return Ok(ready);
            }
        }
    }
}
