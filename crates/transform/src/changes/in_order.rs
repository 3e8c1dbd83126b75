//! Puts changes in a total order that no order of files affects: by version, retractions first, then by the row.

use std::sync::Arc;

use arrow::{
    array::{Int64Array, RecordBatch, StringArray},
    datatypes::SchemaRef,
};
use deltatap_core::{
    ChangeType, Result,
    change::{CHANGE_COLUMNS, Changes},
};
use deltatap_sort::{Encoded, Regroup, RowBuffer, RowCodec, Sorted, Sorter};

/// Encodes change rows without their type and version, and builds batches from such rows.
pub(super) struct ChangeRows {
    schema: SchemaRef,
    /// The data columns and the commit's timestamp.
    codec: RowCodec,
    rows: RowBuffer,
    types: Vec<ChangeType>,
    versions: Vec<i64>,
}

impl ChangeRows {
    pub(super) fn new(schema: SchemaRef) -> Result<Self> {
        let codec = RowCodec::new(without_type_and_version(schema.fields()))?;
        Ok(Self { schema, codec, rows: RowBuffer::default(), types: Vec::new(), versions: Vec::new() })
    }

    pub(super) fn encode(&self, batch: &RecordBatch) -> Result<Encoded> {
        self.codec.encode(&without_type_and_version(batch.columns()).cloned().collect::<Vec<_>>())
    }

    pub(super) fn push(&mut self, version: [u8; 8], change: ChangeType, row: &[u8]) {
        self.rows.push(&[row]);
        self.types.push(change);
        self.versions.push(i64::from_be_bytes(version));
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows.is_full()
    }

    pub(super) fn take_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows.is_empty() {
            return Ok(None);
        }
        let mut columns = self.codec.decode(&mut self.rows)?;
        let timestamps = columns.pop().expect("the timestamp is encoded last");
        columns.push(Arc::new(StringArray::from_iter_values(self.types.drain(..).map(ChangeType::as_str))));
        columns.push(Arc::new(Int64Array::from(std::mem::take(&mut self.versions))));
        columns.push(timestamps);
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}

fn without_type_and_version<T>(columns: &[T]) -> impl Iterator<Item = &T> {
    columns[..columns.len() - CHANGE_COLUMNS.len()].iter().chain(columns.last())
}

pub struct InOrder(ChangeRows);

impl InOrder {
    /// `schema` ends with the change columns.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        ChangeRows::new(schema).map(Self)
    }
}

impl Regroup for InOrder {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let (changes, rows) = (Changes::of(batch), self.0.encode(batch)?);
        for (row, (change, version)) in changes.types()?.into_iter().zip(changes.versions().values()).enumerate() {
            sorter.push(&[&version.to_be_bytes(), &[change as u8], rows.row(row)])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.0.is_full()
            && let Some(record) = sorted.next_record()?
        {
            let (version, record) = record.split_first_chunk().expect("a record starts with its version");
            self.0.push(*version, ChangeType::ALL[usize::from(record[0])], &record[1..]);
        }
        self.0.take_batch()
    }
}
