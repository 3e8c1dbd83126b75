//! A stretch of a merge's rows, held in memory and searched by key.

use std::sync::Arc;

use arrow::{
    array::{AsArray, RecordBatch, UInt8Array, UInt64Array},
    compute::{concat_batches, take_record_batch},
};
use deltatap_core::{MergeOp, Result, Rows, tasks::blocking};
use deltatap_lake::{conform, memory_size};
use deltatap_sort::{Encoded, RowCodec};
use futures::{StreamExt, TryStreamExt, stream::Fuse};

use crate::target::Target;

const CHUNK_BYTES: usize = 16 << 20;
/// How many keys past the last match to try before searching them all.
const NEAR: usize = 4;

/// It has all the rows of each of its keys.
pub(super) struct Chunk {
    /// With the table's schema.
    pub(super) rows: RecordBatch,
    ops: UInt8Array,
    keys: Encoded,
}

pub(super) struct Chunks {
    target: Arc<Target>,
    input: Fuse<Rows>,
    /// The rows of the last key read, which may have more.
    carried: Option<RecordBatch>,
}

/// Some columns of each row, as bytes that compare as the values do.
pub(super) fn encode(rows: &RecordBatch, columns: &[usize]) -> Result<Encoded> {
    let columns = rows.project(columns)?;
    RowCodec::new(columns.schema_ref().fields())?.encode(columns.columns())
}

impl Chunks {
    pub(super) fn new(target: Arc<Target>, input: Rows) -> Self {
        Self { target, input: input.fuse(), carried: None }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Arc<Chunk>>> {
        let (mut batches, mut bytes) = (Vec::from_iter(self.carried.take()), 0);
        while bytes < CHUNK_BYTES
            && let Some(batch) = self.input.try_next().await?
        {
            if batch.num_rows() > 0 {
                bytes += memory_size(&batch);
                batches.push(batch);
            }
        }
        if batches.is_empty() {
            return Ok(None);
        }
        let (target, is_last) = (self.target.clone(), self.input.is_done());
        let chunk;
        (chunk, self.carried) = blocking(move || Chunk::new(&target, batches, is_last)).await?;
        Ok(Some(Arc::new(chunk)))
    }
}

impl Chunk {
    /// Also gives the rows that are left for the next chunk.
    fn new(target: &Target, batches: Vec<RecordBatch>, is_last: bool) -> Result<(Self, Option<RecordBatch>)> {
        let mut input = concat_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        let (whole, count) = (input.clone(), input.num_rows());
        let ops = input.remove_column(input.num_columns() - 1).as_primitive().clone();
        let rows = conform(&input, target.schema())?;
        let mut chunk = Self { keys: encode(&rows, &target.key)?, rows, ops };
        if is_last {
            return Ok((chunk, None));
        }
        let end = chunk.first_from(chunk.key(count - 1));
        chunk.rows = chunk.rows.slice(0, end);
        // A slice would keep the whole chunk in memory.
        let rest = UInt64Array::from_iter_values(end as u64..count as u64);
        Ok((chunk, Some(take_record_batch(&whole, &rest)?)))
    }

    pub(super) fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub(super) fn op(&self, row: usize) -> MergeOp {
        MergeOp::ALL[usize::from(self.ops.value(row))]
    }

    pub(super) fn key(&self, row: usize) -> &[u8] {
        self.keys.row(row)
    }

    /// The first row whose key is not less than `key`, or the number of rows.
    pub(super) fn first_from(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.key(middle) < key { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// As [`first_from`](Self::first_from), but quicker if the answer is at or just after `hint`. It is when a file is
    /// in key order.
    pub(super) fn first_from_near(&self, key: &[u8], hint: usize) -> usize {
        let is_ahead = hint == 0 || self.key(hint - 1) < key;
        let near = (hint..hint + NEAR).take_while(|_| is_ahead).find(|&row| row == self.len() || self.key(row) >= key);
        near.unwrap_or_else(|| self.first_from(key))
    }
}
