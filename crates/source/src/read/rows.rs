//! Reads a list of files as one stream of change rows.

use std::sync::Arc;

use arrow::{array::RecordBatch, compute::concat_batches};
use deltatap_core::{Result, Rows};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    ahead::ahead,
    budgets::{BATCH_BYTES, FILE_BYTES_AHEAD, FILES_AHEAD, GROUPS_AHEAD, JOINED_ROWS},
    file::{FileRead, OpenFile},
    group::row_groups,
    projection::Projection,
};

/// Batches that wait to be joined into one.
#[derive(Default)]
struct SmallBatches {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

/// Rows whose text is not UTF-8 come as an error with [`UnreadableRows`](deltatap_core::UnreadableRows). The stream
/// goes on after such an error.
pub(crate) fn read(reads: Vec<FileRead>, projection: Arc<Projection>) -> Rows {
    set_apart_marked(read_marked(reads, projection.clone()), projection)
}

/// As [`read`], but text that is not UTF-8 is still among the rows, with its [mark](super::invalid_text).
pub(super) fn read_marked(reads: Vec<FileRead>, projection: Arc<Projection>) -> Rows {
    let limit = projection.scan.limit;
    let group_bytes = projection.group_bytes();
    let is_filtered = projection.scan.predicate.is_some();
    let opening = reads.into_iter().map(move |read| Ok((read.weight(), OpenFile::open(read, projection.clone()))));
    let groups = ahead(stream::iter(opening), FILES_AHEAD, FILE_BYTES_AHEAD.min(group_bytes))
        .map_ok(|file| {
            stream::iter(file.into_iter().flat_map(row_groups).map(|group| Ok((group.weight(), group.start()))))
        })
        .try_flatten();
    let batches = ahead(groups, GROUPS_AHEAD, group_bytes).try_flatten().boxed();
    // Filtered batches are not joined, because the few rows that pass a filter might wait long for more.
    if is_filtered { batches } else { rebatch(batches, limit) }
}

/// Turns the marked rows of each batch into errors, which come after the batch's other rows.
pub(super) fn set_apart_marked(rows: Rows, projection: Arc<Projection>) -> Rows {
    let pieces = move |batch: Result<RecordBatch>| {
        let blame = |version, error| projection.blame(version, error);
        let pieces = batch.and_then(|batch| projection.invalid_text.split(batch, blame));
        stream::iter(pieces.unwrap_or_else(|error| vec![Err(error)]))
    };
    rows.flat_map(pieces).boxed()
}

/// Joins the batches of small files, and stops once `limit` rows are out.
fn rebatch(mut batches: Rows, limit: Option<u64>) -> Rows {
    async_stream::try_stream! {
        let mut rows_left = limit.unwrap_or(u64::MAX);
        let mut small = SmallBatches::default();
        while rows_left > 0 {
            let Some(batch) = batches.try_next().await? else { break };
            rows_left = rows_left.saturating_sub(batch.num_rows() as u64);
            let bytes = batch.get_array_memory_size();
            let fits = small.rows + batch.num_rows() <= JOINED_ROWS && small.bytes + bytes <= BATCH_BYTES;
            if !fits && !small.batches.is_empty() {
                yield small.join()?;
            }
            small.rows += batch.num_rows();
            small.bytes += bytes;
            small.batches.push(batch);
            if small.rows > JOINED_ROWS / 2 || small.bytes > BATCH_BYTES / 2 {
                yield small.join()?;
            }
        }
        if !small.batches.is_empty() {
            yield small.join()?;
        }
    }
    .boxed()
}

impl SmallBatches {
    /// Takes them all out, as one batch.
    fn join(&mut self) -> Result<RecordBatch> {
        let batches = std::mem::take(self).batches;
        Ok(concat_batches(batches[0].schema_ref(), &batches)?)
    }
}
