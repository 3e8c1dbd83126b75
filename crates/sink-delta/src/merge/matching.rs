//! Finds the rows of one file that a chunk has changes for, and decides what becomes of them.

use std::ops::Range;

use arrow::{
    array::{RecordBatch, UInt64Array},
    compute::take_record_batch,
};
use deltatap_core::{Error, MergeOp, Result};
use deltatap_delta_log::Add;
use deltatap_format::describe_key;
use deltatap_sort::{Ranks, compare};

use super::{
    Merge,
    chunk::{Chunk, encode},
};
use crate::{reader::FileReader, target::Target};

/// What becomes of a live row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Kept,
    Updated,
    Deleted,
}

pub(super) struct Match {
    /// In the file.
    pub(super) position: u64,
    /// The chunk's last row with that key.
    pub(super) row: usize,
    pub(super) fate: Fate,
}

/// A live row's position, and the chunk's rows with its key.
type Contest = (u64, Range<usize>);

pub(super) async fn find_matches(merge: &Merge, chunk: &Chunk, file: &Add) -> Result<Vec<Match>> {
    let Merge { root, target, .. } = merge;
    let mut reader = FileReader::open(root, file, target.key_schema()?).await?;
    let (mut matches, mut contests, mut first) = (Vec::new(), Vec::new(), 0);
    let every_column = Vec::from_iter(0..target.key.len());
    while let Some((start, batch)) = reader.next().await? {
        let keys = encode(&batch, &every_column)?;
        for index in 0..batch.num_rows() {
            let (key, position) = (keys.row(index), start + index as u64);
            first = chunk.first_from_near(key, first);
            let Some(row) = (first..chunk.len()).take_while(|&row| compare(chunk.key(row), key).is_eq()).last() else {
                continue;
            };
            match chunk.op(row) {
                _ if reader.deleted.contains(position) => {}
                MergeOp::Upsert => matches.push(Match { position, row, fate: Fate::Updated }),
                MergeOp::Delete => matches.push(Match { position, row, fate: Fate::Deleted }),
                MergeOp::Offer | MergeOp::Retract => contests.push((position, first..row + 1)),
                MergeOp::Insert | MergeOp::ExpectAbsent => {
                    return Err(Error::repeated_key(&describe_key(&chunk.rows, &target.key, row)));
                }
            }
        }
    }
    if !contests.is_empty() {
        let mut reader = FileReader::open(root, file, target.schema().clone()).await?;
        let mut waiting = &contests[..];
        while !waiting.is_empty()
            && let Some((start, batch)) = reader.next().await?
        {
            let here;
            (here, waiting) =
                waiting.split_at(waiting.partition_point(|(at, _)| *at < start + batch.num_rows() as u64));
            let live = pick(&batch, here.iter().map(|(position, _)| position - start))?;
            matches.extend(judge(target, chunk, here, &live)?);
        }
    }
    Ok(matches)
}

fn pick(rows: &RecordBatch, indices: impl Iterator<Item = u64>) -> Result<RecordBatch> {
    Ok(take_record_batch(rows, &UInt64Array::from_iter_values(indices))?)
}

/// Decides by `order_by`. `live` has the live row of each contest.
fn judge(target: &Target, chunk: &Chunk, contests: &[Contest], live: &RecordBatch) -> Result<Vec<Match>> {
    let rivals = pick(&chunk.rows, contests.iter().flat_map(|(_, rows)| rows.clone()).map(|row| row as u64))?;
    let ranks = |rows| Ranks::new(rows, &target.order_by, &target.columns);
    let (live_ranks, rival_ranks) = (ranks(live)?, ranks(&rivals)?);
    let mut rivals = 0..;
    let decide = |(index, (position, rows)): (usize, &Contest)| {
        let row = rows.end - 1;
        let (mut is_retracted, mut offer) = (false, None);
        for (row, rival) in rows.clone().zip(&mut rivals) {
            let standing = rival_ranks.precedence(rival, &live_ranks, index);
            match chunk.op(row) {
                MergeOp::Retract => is_retracted |= standing.is_same(),
                _ => offer = Some(standing),
            }
        }
        let fate = match offer {
            Some(offer) if offer.wins() || (is_retracted && offer.may_succeed()) => Fate::Updated,
            _ if !is_retracted => Fate::Kept,
            _ => {
                let key = describe_key(&chunk.rows, &target.key, row);
                return Err(Error::history_lost(format!(
                    "the greatest row of the key {key} left the source, and the mirror does not know the next"
                ))
                .help("set `on_history_lost: resync` to reload the mirror when that happens"));
            }
        };
        Ok(Match { position: *position, row, fate })
    };
    contests.iter().enumerate().map(decide).collect()
}
