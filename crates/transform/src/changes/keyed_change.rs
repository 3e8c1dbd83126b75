//! The sort record that brings together what one version did to one key. `Pair` and `NewRows` both read it.
//!
//! ```text
//! version | key | 0 to retract, 1 to add | row | the key's length
//! ```
//!
//! So changes come by version and then by key, and a key's retractions come just before its additions.

use arrow::array::RecordBatch;
use deltatap_core::{Result, change::Changes};
use deltatap_sort::{Encoded, Sorter};

use super::encoding::{length_suffix, split_length_suffix};

/// A record, split into its parts.
#[derive(Clone, Copy)]
pub(super) struct KeyedChange<'a> {
    pub(super) version_and_key: &'a [u8],
    pub(super) adds: bool,
    pub(super) row: &'a [u8],
}

/// Whether a retraction's record carries its row. Leaving the row out gives the sort less to move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RetractedRows {
    Keep,
    LeaveOut,
}

impl<'a> KeyedChange<'a> {
    /// Pushes a record for each change in `batch`. `keys` and `rows` are that batch's, encoded.
    pub(super) fn push_all(
        batch: &RecordBatch,
        keys: &Encoded,
        rows: &Encoded,
        retracted: RetractedRows,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let changes = Changes::of(batch);
        for (index, (change, version)) in changes.types()?.into_iter().zip(changes.versions().values()).enumerate() {
            let key = keys.row(index);
            let adds = !change.retracts();
            let row = if adds || retracted == RetractedRows::Keep { rows.row(index) } else { &[] };
            sorter.push(&[&version.to_be_bytes(), key, &[adds.into()], row, &length_suffix(key)])?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn read(record: &'a [u8]) -> Self {
        let (record, key_length) = split_length_suffix(record);
        let (version_and_key, rest) = record.split_at(size_of::<i64>() + key_length);
        Self { version_and_key, adds: rest[0] == 1, row: &rest[1..] }
    }

    #[inline]
    pub(super) fn version(self) -> [u8; 8] {
        *self.version_and_key.first_chunk().expect("a record starts with its version")
    }
}
