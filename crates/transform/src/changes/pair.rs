//! Pairs the row that a version retracts with the row that it adds under the same key.
//!
//! This runs after `where` and `select`, which may have dropped one half of an update or made its halves equal. So
//! each change gets its type anew:
//!
//! | Retracted | Added | What comes out |
//! |---|---|---|
//! | A row | Nothing | `delete` |
//! | Nothing | A row | `insert` |
//! | A row | Another row | `update_preimage`, and right after it `update_postimage` |
//! | A row | The same row | Nothing |

use arrow::array::RecordBatch;
use deltatap_core::{ChangeType, Layout, Result};
use deltatap_sort::{Regroup, Sorted, Sorter};

use super::{
    change_rows::ChangeRows,
    encoding::ColumnEncoder,
    keyed_change::{KeyedChange, RetractedRows},
};

pub struct Pair {
    key: ColumnEncoder,
    /// The last record, if it was a retraction. The next record shows whether it is a delete. Otherwise empty.
    pending_retraction: Vec<u8>,
    output: ChangeRows,
}

impl Pair {
    /// The layout's schema ends with the change columns.
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self {
            key: ColumnEncoder::new(&layout.schema, &layout.key)?,
            pending_retraction: Vec::new(),
            output: ChangeRows::new(layout.schema.clone())?,
        })
    }
}

impl Regroup for Pair {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let rows = self.output.encode(batch)?;
        let keys = self.key.encode(batch)?;
        KeyedChange::push_all(batch, &keys, &rows, RetractedRows::Keep, sorter)
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.output.is_full() {
            let record = sorted.next_record()?;
            let retraction = (!self.pending_retraction.is_empty()).then(|| KeyedChange::read(&self.pending_retraction));
            let addition = record.map(KeyedChange::read).filter(|change| change.adds);
            push_pair(&mut self.output, retraction, addition);
            self.pending_retraction.clear();
            let Some(record) = record else { break };
            if addition.is_none() {
                self.pending_retraction.extend_from_slice(record);
            }
        }
        self.output.take_batch()
    }
}

/// Puts out a retraction and the addition that follows it. They are an update only if version and key are the same.
#[inline]
fn push_pair(output: &mut ChangeRows, retraction: Option<KeyedChange<'_>>, addition: Option<KeyedChange<'_>>) {
    if let (Some(old), Some(new)) = (retraction, addition)
        && old.version_and_key == new.version_and_key
    {
        if old.row != new.row {
            output.push(old.version(), ChangeType::UpdatePreimage, old.row);
            output.push(new.version(), ChangeType::UpdatePostimage, new.row);
        }
        return;
    }
    if let Some(old) = retraction {
        output.push(old.version(), ChangeType::Delete, old.row);
    }
    if let Some(new) = addition {
        output.push(new.version(), ChangeType::Insert, new.row);
    }
}
