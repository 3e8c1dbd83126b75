//! Cuts one batch into several commits, for a sink whose transactions time out.
//!
//! Each slice but the last is committed with a [`PartialBatch`], which counts the rows so far. After a crash the same
//! batch is read again, and that many rows are skipped.
//!
//! Invariant: a batch that is partly committed is finished before any other, with the same rows in the same order.

use std::{pin::Pin, sync::Arc};

use arrow::array::RecordBatch;
use deltatap_core::{Error, MicroBatch, PartialBatch, Result, Rows, Staged};
use futures::{StreamExt, TryStreamExt, future::ready, stream::Peekable};
use tokio::sync::Mutex;

use super::{
    batch::{BatchInfo, RowCounter},
    sizing::{Size, Sizing},
};
use crate::progress::Progress;

/// Returns the last slice, staged. The caller commits it together with the batch's cursor.
pub(super) async fn commit_all_but_last(
    info: &BatchInfo,
    batch: MicroBatch,
    slice_bytes: usize,
    progress: &mut Progress,
    sizing: &mut Sizing,
) -> Result<Option<Box<dyn Staged>>> {
    let mut committed = match progress.committer().partial_batch() {
        None => 0,
        Some(partial) if partial.batch == batch.id => partial.rows,
        Some(_) => {
            return Err(Error::config("`where`, `select`, `key` or `only` changed in the middle of a large batch")
                .help("change it back until the stream has caught up, or run `deltatap reset`"));
        }
    };
    let slices = Slices::new(batch.rows, committed);
    loop {
        let counter = RowCounter::default();
        let rows = counter.count(slices.next(SliceSize { bytes: slice_bytes, rows: sizing.slice_rows() }));
        let slice = MicroBatch::new(format!("{}-{committed}", batch.id), batch.write, rows);
        let staged = info.stage(&**progress.committer().writer().await, slice).await;
        sizing.trying(Size::Slice(counter.get()));
        let staged = staged?;
        let Some(rows) = slices.passed_unless_finished().await else { return Ok(staged) };
        progress.commit_slice(staged, PartialBatch { batch: batch.id.clone(), end: info.end.clone(), rows }).await?;
        sizing.committed();
        committed = rows;
    }
}

/// Hands out the rows of a batch, one slice after another.
#[derive(Clone)]
struct Slices(Arc<Mutex<Rest>>);

struct Rest {
    /// What the last slice left of an Arrow batch. It comes before `rows`.
    remainder: Option<RecordBatch>,
    rows: Peekable<Rows>,
    /// Rows of the batch that have been handed out, or were committed before.
    passed: u64,
}

/// How much a slice may still take.
#[derive(Clone, Copy)]
struct SliceSize {
    /// A slice ends with the Arrow batch that reaches this.
    bytes: usize,
    /// A slice never has more rows than this.
    rows: u64,
}

impl Slices {
    /// The first `committed` rows are left out.
    fn new(rows: Rows, committed: u64) -> Self {
        let rows = without_first(committed, rows).peekable();
        Self(Arc::new(Mutex::new(Rest { remainder: None, rows, passed: committed })))
    }

    fn next(&self, room: SliceSize) -> Rows {
        let slice = futures::stream::try_unfold((self.clone(), room), |(slices, room)| async move {
            if room.bytes == 0 || room.rows == 0 {
                return Ok(None);
            }
            let Some(batch) = slices.0.lock().await.take(room.rows).await? else { return Ok(None) };
            let bytes = room.bytes.saturating_sub(batch.get_array_memory_size());
            let left = SliceSize { bytes, rows: room.rows - batch.num_rows() as u64 };
            Ok(Some((batch, (slices, left))))
        });
        slice.boxed()
    }

    /// How many of the batch's rows have been handed out, unless that is all of them.
    async fn passed_unless_finished(&self) -> Option<u64> {
        let mut rest = self.0.lock().await;
        let has_more = rest.remainder.is_some() || Pin::new(&mut rest.rows).peek().await.is_some();
        has_more.then_some(rest.passed)
    }
}

impl Rest {
    /// The next Arrow batch, or its first `most` rows.
    async fn take(&mut self, most: u64) -> Result<Option<RecordBatch>> {
        let next = match self.remainder.take() {
            Some(remainder) => Some(remainder),
            None => self.rows.try_next().await?,
        };
        let Some(batch) = next else { return Ok(None) };
        let taken = most.min(batch.num_rows() as u64) as usize;
        self.remainder = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
        self.passed += taken as u64;
        Ok(Some(batch.slice(0, taken)))
    }
}

pub(super) fn without_first(count: u64, rows: Rows) -> Rows {
    let mut to_skip = count;
    let rest = rows.try_filter_map(move |batch| {
        let skipped = to_skip.min(batch.num_rows() as u64);
        to_skip -= skipped;
        let left = batch.num_rows() - skipped as usize;
        ready(Ok((left > 0).then(|| batch.slice(skipped as usize, left))))
    });
    rest.boxed()
}
