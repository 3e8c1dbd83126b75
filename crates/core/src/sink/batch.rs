//! What a sink is given: rows, and one of four kinds of write.
//!
//! The runtime has already applied the SQL and worked out each key's net change. So a sink never needs to know which
//! settings or which kind of source the rows came from.

use arrow::datatypes::SchemaRef;

use super::Receipt;
use crate::{Mode, Rows};

/// The columns of the rows that a sink is given.
#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    pub mode: Mode,
    /// The target's columns. In `changes` mode they end with the three change columns.
    pub schema: SchemaRef,
    /// Indices into `schema`.
    pub key: Vec<usize>,
    /// Indices into `schema`. It is empty unless the target is a mirror that keeps the greatest row of each key.
    pub order_by: Vec<usize>,
}

pub struct MicroBatch {
    /// The same whenever these rows are replayed.
    pub id: String,
    pub write: Write,
    /// Rows with the layout's schema. For [`Write::Merge`] they have one more column at the end.
    pub rows: Rows,
    /// Only for a sink that holds no position and sends a batch in several requests. If the sink adds each accepted
    /// request to the receipt, a replay leaves those rows out of `rows`.
    pub receipt: Receipt,
}

impl MicroBatch {
    /// A batch of which nothing has been sent yet.
    pub fn new(id: impl Into<String>, write: Write, rows: Rows) -> Self {
        Self { id: id.into(), write, rows, receipt: Receipt::default() }
    }
}

/// What to do with a batch's rows. A mirror's rows never have a null key. For a rollup's, see [`crate::rollup`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// Add the rows.
    Append,
    /// Add the rows, which are one part of a mirror's first snapshot. If a key occurs twice in the snapshot, fail with
    /// a `Data` error that shows the key, at the latest when the `last` part is committed.
    Load { last: bool },
    /// Apply the [`MergeOp`] in the last column, a `UInt8`. Rows come sorted by key, and each key comes once. The
    /// exception is that `Retract` rows may come before a key's `Offer`.
    Merge,
    /// Make these the target's only rows. They come sorted by key, and each key comes once.
    Replace,
}

/// The net effect of a batch on one key of a mirror.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum MergeOp {
    /// Add the row. If the target has the key already, fail with a `Data` error that shows the key.
    Insert,
    /// Add the row, or put it in place of the key's stored row.
    Upsert,
    /// Remove the key's row, if there is one. Columns outside the key are null.
    Delete,
    /// The key was inserted and deleted within the batch. Change nothing, but fail as `Insert` does if the target has
    /// the key. Columns outside the key are null.
    ExpectAbsent,
    /// With `order_by`: add the row, or put it in place of a stored row that is lesser or has been retracted.
    /// `deltatap_sort::Ranks` says which of two rows is lesser.
    Offer,
    /// With `order_by`: this row has left the source. If it is the stored row, the key's `Offer` must be at least as
    /// great in the `order_by` columns. Otherwise nobody knows the next greatest row: fail with a `HistoryLost` error.
    Retract,
}

impl MergeOp {
    pub const COLUMN: &str = "_deltatap_op";
    /// Indexed by `op as usize`.
    pub const ALL: [Self; 6] =
        [Self::Insert, Self::Upsert, Self::Delete, Self::ExpectAbsent, Self::Offer, Self::Retract];
}
