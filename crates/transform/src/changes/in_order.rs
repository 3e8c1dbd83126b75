//! Sorts changes by version. Within a version retractions come first, and the rows' own values settle the rest.
//!
//! Invariant: the order does not depend on how the table's files were read, so a replay gives the same one.

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use deltatap_core::{ChangeType, Result, change::Changes};
use deltatap_sort::{Regroup, Sorted, Sorter};

use super::change_rows::ChangeRows;

/// Its sort record is `version | change type | row`.
pub struct InOrder(ChangeRows);

impl InOrder {
    /// `schema` ends with the change columns.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        ChangeRows::new(schema).map(Self)
    }
}

impl Regroup for InOrder {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let changes = Changes::of(batch);
        let rows = self.0.encode(batch)?;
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
