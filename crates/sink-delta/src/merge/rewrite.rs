//! Rewrites the files that lose rows in a merge, without those rows. The files are split among parallel tasks, or
//! *lanes*.

use std::pin::pin;

use arrow::compute::{filter_record_batch, not, or};
use deltatap_core::{
    ChangeType, Result,
    tasks::{cores, spawned},
};
use deltatap_delta_log::{Action, Add};
use deltatap_storage::Location;
use futures::{TryStreamExt, future::try_join_all};
use roaring::RoaringTreemap;

use super::output::{MergeOutput, MergeStaging};
use crate::{
    files::partition_of,
    reader::{FileReader, marked, open_all},
};

/// Files that are smaller than this are joined. Larger ones stay apart, so that the next merge has no more to rewrite
/// than this one.
const JOINED_BYTES: u64 = 4 << 20;
/// Each lane makes at least one file of its own, so it should have at least this much to rewrite.
const LANE_BYTES: u64 = 1 << 20;

/// The positions of the rows that one file loses.
#[derive(Default)]
pub(super) struct LostRows {
    pub(super) updated: RoaringTreemap,
    pub(super) deleted: RoaringTreemap,
}

/// Returns the actions that add the new files.
pub(super) async fn rewrite(
    root: &Location,
    staging: &MergeStaging,
    mut files: Vec<(Add, LostRows)>,
) -> Result<Vec<Action>> {
    let bytes: u64 = files.iter().map(|(file, _)| file.size).sum();
    let per_lane = files.len().div_ceil(((bytes / LANE_BYTES) as usize).clamp(1, cores()));
    let mut lanes = Vec::new();
    while !files.is_empty() {
        let lane = files.drain(..per_lane.min(files.len())).collect();
        lanes.push(spawned(rewrite_lane(root.clone(), staging.clone(), lane)));
    }
    Ok(try_join_all(lanes).await?.concat())
}

async fn rewrite_lane(root: Location, staging: MergeStaging, files: Vec<(Add, LostRows)>) -> Result<Vec<Action>> {
    let (files, losses): (Vec<_>, Vec<_>) = files.into_iter().unzip();
    let mut readers = pin!(open_all(&root, files.clone(), staging.plan.schema()));
    let mut output = MergeOutput::new(&staging)?;
    let mut joined_bytes = 0;
    let mut index = 0;
    while let Some(reader) = readers.try_next().await? {
        let file = &files[index];
        let is_apart = joined_bytes >= JOINED_BYTES || file.size >= JOINED_BYTES;
        if index > 0 && (is_apart || file.partition_values != files[index - 1].partition_values) {
            output.data.cut().await?;
            joined_bytes = 0;
        }
        rewrite_file(&staging, reader, file, &losses[index], &mut output).await?;
        joined_bytes += file.size;
        index += 1;
    }
    output.finish().await
}

async fn rewrite_file(
    staging: &MergeStaging,
    mut reader: FileReader,
    file: &Add,
    losses: &LostRows,
    output: &mut MergeOutput,
) -> Result<()> {
    let lost = &losses.updated | &losses.deleted;
    // A file that loses all its rows need not be read, unless the change feed must report them.
    if staging.feed.is_none() && lost.len() + reader.deleted.len() == reader.rows {
        return Ok(());
    }
    let partition = partition_of(&staging.plan.files, file);
    while let Some((first, batch)) = reader.next().await? {
        let is_lost = marked(&lost, first, batch.num_rows());
        if staging.feed.is_some() {
            let change = |row: usize| match losses.updated.contains(first + row as u64) {
                true => ChangeType::UpdatePreimage,
                false => ChangeType::Delete,
            };
            let changes = is_lost.values().set_indices().map(change).collect();
            output.write_changes(&filter_record_batch(&batch, &is_lost)?, changes, Some(&partition)).await?;
        }
        let survives = not(&or(&is_lost, &marked(&reader.deleted, first, batch.num_rows()))?)?;
        output.data.write_to(&partition, filter_record_batch(&batch, &survives)?).await?;
    }
    Ok(())
}
