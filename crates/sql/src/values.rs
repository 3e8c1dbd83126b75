//! The result of an expression for a batch of rows.
//!
//! A row that cannot be computed does not stop the others. It is recorded as a failure, and the expression around it
//! decides whether that matters. So `CASE WHEN n <> 0 THEN 1 / n END` computes `1 / n` for every row at once, and then
//! drops the failures of the rows that do not take that branch.
//!
//! Invariant: a row that has failed is null in the array.

use arrow::{
    array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, UInt32Array},
    buffer::NullBuffer,
    compute::{nullif, take},
};
use deltatap_core::{Error, Result};

use crate::outcome::Reason;

/// How much one expression may make for one batch, beyond a multiple of what it is given.
pub(crate) const BATCH_BYTES: usize = 128 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Values {
    pub(crate) array: ArrayRef,
    /// If so, `array` has one value, which stands for every row.
    pub(crate) is_constant: bool,
    /// In order of the row, with each row at most once.
    pub(crate) failures: Vec<(usize, Reason)>,
}

impl From<ArrayRef> for Values {
    fn from(array: ArrayRef) -> Self {
        Self { array, is_constant: false, failures: Vec::new() }
    }
}

impl Values {
    /// Where `row` is in the array.
    pub(crate) fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    /// Which of `rows` rows have a value. `None` if all do.
    pub(crate) fn validity(&self, rows: usize) -> Option<NullBuffer> {
        let nulls = self.array.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if self.is_constant { NullBuffer::new_null(rows) } else { nulls })
    }

    /// The failures among `rows` rows.
    pub(crate) fn failures_in(&self, rows: usize) -> impl Iterator<Item = (usize, Reason)> {
        let repeats = if self.is_constant { rows } else { 1 };
        self.failures.iter().flat_map(move |(row, reason)| (*row..row + repeats).map(|row| (row, reason.clone())))
    }

    /// Adds failures, which come before any that a row already has. If `earlier` names a row twice, its first counts.
    pub(crate) fn after_failures(mut self, mut earlier: Vec<(usize, Reason)>) -> Result<Self> {
        if earlier.is_empty() {
            return Ok(self);
        }
        let mut has_failed = BooleanBufferBuilder::new(0);
        has_failed.append_n(self.array.len(), false);
        earlier.iter().for_each(|(row, _)| has_failed.set_bit(*row, true));
        earlier.append(&mut self.failures);
        earlier.sort_by_key(|(row, _)| *row);
        earlier.dedup_by_key(|(row, _)| *row);
        let array = nullif(&self.array, &BooleanArray::from(has_failed.finish()))?;
        Ok(Self { array, is_constant: self.is_constant, failures: earlier })
    }

    /// One value for each of `rows` rows, even if they are all the same.
    pub(crate) fn expanded(&self, rows: usize) -> Result<Self> {
        if !self.is_constant {
            return Ok(self.clone());
        }
        if self.bytes().saturating_mul(rows) > BATCH_BYTES && rows > 1 {
            return Err(too_large(rows));
        }
        let array = take(&self.array, &UInt32Array::from_value(0, rows), None)?;
        Ok(Self { array, is_constant: false, failures: self.failures_in(rows).collect() })
    }

    /// The given rows, which may repeat.
    pub(crate) fn take(&self, rows: &UInt32Array) -> Result<Self> {
        if self.is_constant {
            return Ok(self.clone());
        }
        if self.bytes() / self.array.len().max(1) * rows.len() > 8 * BATCH_BYTES {
            return Err(too_large(rows.len()));
        }
        let failure = |(index, row): (usize, &u32)| {
            let at = self.failures.binary_search_by_key(&(*row as usize), |(row, _)| *row).ok()?;
            Some((index, self.failures[at].1.clone()))
        };
        let failures = match self.failures.is_empty() {
            true => Vec::new(),
            false => rows.values().iter().enumerate().filter_map(failure).collect(),
        };
        Ok(Self { array: take(&self.array, rows, None)?, is_constant: false, failures })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.array.to_data().get_slice_memory_size().unwrap_or_default()
    }
}

pub(crate) fn too_large(rows: usize) -> Error {
    Error::data(format!("it would make more than {} MiB for {rows} rows", BATCH_BYTES >> 20))
}
