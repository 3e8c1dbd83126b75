//! Turns change rows into what each mode delivers. Everything here runs in bounded memory.

mod in_order;
mod net;
mod new_rows;
mod pair;
mod rows;
#[cfg(test)]
mod tests;
mod winners;

use arrow::{
    array::{ArrayRef, RecordBatch, UInt8Array},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use deltatap_core::{Layout, MergeOp, Result};

pub use self::{
    in_order::InOrder,
    net::Net,
    new_rows::NewRows,
    pair::Pair,
    rows::{inserts, only, require_keys},
    winners::Winners,
};

/// What a mirror is to do with the rows of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// They are changes, and the result is a merge.
    Changes,
    /// They are the current state of their keys, and the result is a merge.
    Upserts,
    /// They are the whole table, and the result is its rows with no operation column.
    Replacement,
}

/// Builds the batches of a merge or a replacement.
struct MirrorOutput {
    schema: SchemaRef,
    with_ops: bool,
    ops: Vec<u8>,
}

impl MirrorOutput {
    fn new(layout: &Layout, effect: Effect) -> Self {
        let with_ops = effect != Effect::Replacement;
        let op = with_ops.then(|| Field::new(MergeOp::COLUMN, DataType::UInt8, false).into());
        let fields: Vec<_> = layout.schema.fields().iter().cloned().chain(op).collect();
        Self { schema: Schema::new(fields).into(), with_ops, ops: Vec::new() }
    }

    fn finish(&mut self, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        let ops = UInt8Array::from(std::mem::take(&mut self.ops));
        if self.with_ops {
            columns.push(std::sync::Arc::new(ops));
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn columns_at(batch: &RecordBatch, indices: &[usize]) -> Vec<ArrayRef> {
    indices.iter().map(|&index| batch.column(index).clone()).collect()
}

/// A length, stored at the end of a record where it cannot affect the order.
fn length(bytes: &[u8]) -> [u8; 4] {
    (bytes.len() as u32).to_le_bytes()
}

/// Splits a [`length`] off the end of a record.
fn split_length(record: &[u8]) -> (&[u8], usize) {
    let (rest, length) = record.split_last_chunk().expect("the record ends in a length");
    (rest, u32::from_le_bytes(*length) as usize)
}
