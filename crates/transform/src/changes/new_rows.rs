//! Picks out the inserts that are new rows, for an append with a `key`.
//!
//! A table without a change feed shows an update as a delete and an insert. So an insert is new only if its version
//! does not also delete its key. Nothing else comes out.
//!
//! If a version deletes a key once and inserts it twice, either insert could be the new one, and the stream stops.

use arrow::array::RecordBatch;
use deltatap_core::{ChangeType, Error, Layout, Result};
use deltatap_sort::{Regroup, Sorted, Sorter};

use super::{
    change_rows::ChangeRows,
    encoding::ColumnEncoder,
    keyed_change::{KeyedChange, RetractedRows},
    rows::{only, require_keys},
};

pub struct NewRows {
    key: ColumnEncoder,
    /// The version and key of the last delete that was read.
    last_deleted: Vec<u8>,
    /// How many deletes of that version and key no insert has matched yet.
    unmatched_deletes: u64,
    output: ChangeRows,
}

impl NewRows {
    /// The layout's schema ends with the change columns.
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self {
            key: ColumnEncoder::new(&layout.schema, &layout.key)?,
            last_deleted: Vec::new(),
            unmatched_deletes: 0,
            output: ChangeRows::new(layout.schema.clone())?,
        })
    }
}

impl Regroup for NewRows {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        require_keys(&only(batch, &[ChangeType::Insert])?, self.key.indices())?;
        let rows = self.output.encode(batch)?;
        let keys = self.key.encode(batch)?;
        KeyedChange::push_all(batch, &keys, &rows, RetractedRows::LeaveOut, sorter)
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.output.is_full()
            && let Some(record) = sorted.next_record()?
        {
            let change = KeyedChange::read(record);
            let key_was_deleted = change.version_and_key == self.last_deleted;
            match (change.adds, key_was_deleted) {
                (false, false) => {
                    change.version_and_key.clone_into(&mut self.last_deleted);
                    self.unmatched_deletes = 1;
                }
                (false, true) => self.unmatched_deletes += 1,
                (true, true) => self.unmatched_deletes = self.unmatched_deletes.checked_sub(1).ok_or_else(ambiguous)?,
                (true, false) => self.output.push(change.version(), ChangeType::Insert, change.row),
            }
        }
        self.output.take_batch()
    }
}

fn ambiguous() -> Error {
    Error::data("a key lost some rows and gained more, so there is no telling which of them are new")
        .among_rows()
        .help("choose a `key` that no two rows share")
}
