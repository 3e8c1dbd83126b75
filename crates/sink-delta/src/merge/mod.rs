//! Applies a batch of changes to a mirror. A Parquet file cannot be changed, so each file that loses a row is
//! rewritten.
//!
//! 1. `chunk` takes the changes, which come sorted by key, a few megabytes at a time.
//! 2. `bounds` picks the files whose statistics allow one of the chunk's keys.
//! 3. `matching` reads the keys of those files, and notes the positions of the rows that are updated or deleted.
//! 4. The chunk's new rows are written at once, and the chunk is dropped.
//! 5. After the last chunk, `rewrite` copies each affected file without its lost rows.
//!
//! Invariant: only row positions are kept from one chunk to the next, so a merge never holds the whole batch in memory.
//! No file is rewritten twice.

mod bounds;
mod chunk;
mod matching;
mod output;
mod rewrite;

use std::{collections::BTreeMap, sync::Arc};

use arrow::{array::BooleanArray, compute::filter_record_batch};
use deltatap_core::{
    ChangeType, MergeOp, Result, Rows,
    tasks::{blocking, cores, spawned},
};
use deltatap_delta_log::{Action, Add, Snapshot};
use deltatap_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use serde_json::json;

pub(crate) use self::output::MergeStaging;
use self::{
    bounds::KeyBounds,
    chunk::{Chunk, ChunkReader},
    matching::{RowFate, find_matches},
    output::MergeOutput,
    rewrite::{LostRows, rewrite},
};
use crate::{files, new_commit::NewCommit, plan::TablePlan};

/// How many of a chunk's rows are filtered and written at a time.
const WRITTEN_ROWS: usize = 8192;

/// Writes the files that apply `rows` to `snapshot`, and returns the commit that would make them visible.
pub(crate) async fn merge(
    root: &Location,
    staging: MergeStaging,
    snapshot: &Arc<Snapshot>,
    rows: Rows,
) -> Result<NewCommit> {
    let plan = staging.plan.clone();
    let table = snapshot.clone();
    let bounds = blocking(move || KeyBounds::of_files(&plan, table.files())).await?;
    let files: Vec<_> = snapshot.files().zip(&bounds).collect();
    let mut chunks = ChunkReader::new(staging.plan.clone(), rows);
    let mut output = MergeOutput::new(&staging)?;
    let mut losses = BTreeMap::new();
    let mut inserted = 0;
    while let Some(chunk) = chunks.next().await? {
        let fates = match_chunk(root, &staging.plan, &chunk, &files, &mut losses).await?;
        inserted += write_new_rows(&staging.plan, &chunk, &fates, &mut output).await?;
    }
    drop(chunks);

    let count = |rows: fn(&LostRows) -> &RoaringTreemap| losses.values().map(|lost| rows(lost).len()).sum::<u64>();
    let updated = count(|lost| &lost.updated);
    let deleted = count(|lost| &lost.deleted);
    if inserted + updated + deleted == 0 {
        return Ok(NewCommit::without_rows());
    }
    let mut shrunk_files: Vec<_> = losses.into_iter().map(|(file, lost)| (files[file], lost)).collect();
    // The rewrite joins small files that are next to each other. Sorting keeps the joined files' key ranges narrow.
    shrunk_files.sort_by_key(|((file, bounds), _)| (&file.partition_values, bounds.least()));
    let shrunk_files: Vec<_> = shrunk_files.into_iter().map(|((file, _), lost)| (file.clone(), lost)).collect();
    let mut actions: Vec<_> = shrunk_files.iter().map(|(file, _)| Action::Remove(files::remove(file))).collect();
    let (new_rows, survivors) = tokio::try_join!(output.finish(), rewrite(root, &staging, shrunk_files))?;
    actions.extend(new_rows.into_iter().chain(survivors));

    let mut commit = NewCommit::new("MERGE", json!({}), actions);
    commit.info["operationMetrics"] = json!({
        "numTargetRowsInserted": inserted.to_string(),
        "numTargetRowsUpdated": updated.to_string(),
        "numTargetRowsDeleted": deleted.to_string(),
    });
    Ok(NewCommit { stagings: [staging.data].into_iter().chain(staging.feed).collect(), ..commit })
}

/// For each of the chunk's rows, returns the fate of the stored row with its key, or `None` if there is no such row. If
/// a key has several rows in the chunk, only the last gets the fate.
///
/// It also adds the updated and deleted rows to `losses`, whose keys are indices into `files`.
async fn match_chunk(
    root: &Location,
    plan: &Arc<TablePlan>,
    chunk: &Arc<Chunk>,
    files: &[(&Add, &KeyBounds)],
    losses: &mut BTreeMap<usize, LostRows>,
) -> Result<Vec<Option<RowFate>>> {
    let search = |index: usize| {
        let root = root.clone();
        let plan = plan.clone();
        let chunk = chunk.clone();
        let file = files[index].0.clone();
        spawned(async move { Ok((index, find_matches(&root, &plan, &chunk, &file).await?)) })
    };
    let candidates: Vec<_> = (0..files.len()).filter(|&index| files[index].1.admits(chunk)).collect();
    let mut searches = stream::iter(candidates).map(search).buffer_unordered(2 * cores());
    let mut fates = vec![None; chunk.len()];
    while let Some((file, matches)) = searches.try_next().await? {
        for matched in matches {
            fates[matched.row] = fates[matched.row].max(Some(matched.fate));
            match matched.fate {
                RowFate::Kept => false,
                RowFate::Updated => losses.entry(file).or_default().updated.insert(matched.position),
                RowFate::Deleted => losses.entry(file).or_default().deleted.insert(matched.position),
            };
        }
    }
    Ok(fates)
}

/// Writes the chunk's inserted and updated rows. Returns the number of inserts.
async fn write_new_rows(
    plan: &TablePlan,
    chunk: &Chunk,
    fates: &[Option<RowFate>],
    output: &mut MergeOutput,
) -> Result<u64> {
    let change_type = |row: usize| match (chunk.op(row), fates[row]) {
        (MergeOp::Insert | MergeOp::Upsert | MergeOp::Offer, None) => Some(ChangeType::Insert),
        (_, Some(RowFate::Updated)) => Some(ChangeType::UpdatePostimage),
        _ => None,
    };
    let mut inserted = 0;
    for first in (0..chunk.len()).step_by(WRITTEN_ROWS) {
        let changes: Vec<_> = (first..chunk.len().min(first + WRITTEN_ROWS)).map(change_type).collect();
        let is_new: BooleanArray = changes.iter().map(Option::is_some).collect();
        let rows = filter_record_batch(&chunk.rows.slice(first, changes.len()), &is_new)?;
        plan.constraints.check(&rows)?;
        inserted += changes.iter().filter(|change| **change == Some(ChangeType::Insert)).count() as u64;
        output.write_changes(&rows, changes.into_iter().flatten().collect(), None).await?;
        output.data.write(rows).await?;
    }
    Ok(inserted)
}
