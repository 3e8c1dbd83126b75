//! Finds and makes checkpoints, for a writer that adds them and then deletes the commits before them.
//!
//! Invariant: a checkpoint counts only once it has been read to its end. If a half-written one counted, the commits
//! that it should replace would be deleted and lost.

use std::{collections::HashSet, sync::Arc, time::Duration};

use arrow::{
    array::{BooleanArray, RecordBatch},
    compute::filter_record_batch,
};
use delta_kernel::{
    DeltaResult, Engine, engine::arrow_data::EngineDataArrowExt, log_segment::LogSegment,
    table_configuration::TableConfiguration,
};
use deltatap_core::{Error, Result, Version};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::Compression,
    file::properties::WriterProperties,
};

use crate::{
    Snapshot, file_identity,
    folder::LogFolder,
    identity::FileKey,
    kernel::{
        self, CommitForm,
        configuration::{Properties, with_columns, without_columns},
        listing::{CheckpointParts, LogListing, segment},
        replay::read_sidecars,
    },
    load::skip_checkpoint,
};

/// Bounds the memory that a reader needs.
const ROWS_PER_GROUP: usize = 65_536;
/// Longer than any table has existed, and short enough for the kernel to count back from today.
const LONGEST_TOMBSTONE_LIFE: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// The contents of a `.checkpoint.parquet` file.
pub struct EncodedCheckpoint {
    pub parquet: Vec<u8>,
    pub actions: i64,
}

pub(crate) async fn newest_version(log: &LogFolder, limit: Option<Version>) -> Result<Option<Version>> {
    let (_, parts) = newest_whole(log, limit.map_or(u64::MAX, |version| version.0)).await?;
    Ok(parts.map(|parts| Version(parts[0].version)))
}

pub(crate) async fn sidecars_in_use(log: &LogFolder) -> Result<Option<HashSet<String>>> {
    let mut names = HashSet::new();
    for parts in LogListing::read(log.location(), 0).await?.checkpoints {
        let Ok(paths) = read_through(log, parts).await? else { return Ok(None) };
        let name = |path: &String| file_identity(log.location(), path.rsplit('/').next().unwrap_or(path));
        names.extend(paths.iter().map(name));
    }
    Ok(Some(names))
}

pub(crate) async fn encode(
    log: &LogFolder,
    snapshot: Arc<Snapshot>,
    tombstone_life: Duration,
) -> Result<EncodedCheckpoint> {
    let version = snapshot.header.version.0;
    let (listing, base) = newest_whole(log, version).await?;
    let commits = listing.commits_after(base.as_ref(), version).map_err(|missing| log.missing(missing))?;
    let life = format!("interval {} seconds", tombstone_life.min(LONGEST_TOMBSTONE_LIFE).as_secs());
    let properties = Properties::from([("delta.deletedFileRetentionDuration".into(), life)]);
    let encoded = kernel::run(log.location(), CommitForm::Completed, move |engine| {
        let segment = segment(base.unwrap_or_default(), commits)?;
        let encode = |table| write_parquet(engine, segment.clone(), table, &snapshot);
        // The second try leaves the columns out. The kernel may not know a column's type, or the last checkpoint may
        // hold statistics of another type.
        with_columns(&snapshot.header, properties.clone())
            .and_then(encode)
            .or_else(|_| without_columns(&snapshot.header, properties).and_then(encode))
    });
    encoded.await?.map_err(|cause| {
        Error::failed(format!("cannot make a checkpoint of {}", log.root()))
            .caused_by(kernel::damaged("its log", cause))
    })
}

/// The newest checkpoint at or before `limit` that can be read to its end, and the listing that it came from.
async fn newest_whole(log: &LogFolder, limit: u64) -> Result<(LogListing, Option<CheckpointParts>)> {
    let mut listing = LogListing::read_for(log.location(), Some(limit)).await?;
    while let Some(parts) = listing.checkpoint_for(limit).cloned() {
        match read_through(log, parts.clone()).await? {
            Ok(_) => return Ok((listing, Some(parts))),
            Err(cause) => skip_checkpoint(log, &mut listing, &parts, cause).await?,
        };
    }
    Ok((listing, None))
}

/// Reads a checkpoint to its end and returns its sidecars. The inner error means that the checkpoint is damaged.
async fn read_through(log: &LogFolder, parts: CheckpointParts) -> Result<DeltaResult<Vec<String>>> {
    kernel::run(log.location(), CommitForm::AsWritten, |engine| read_sidecars(engine, parts)).await
}

fn write_parquet(
    engine: &dyn Engine,
    segment: LogSegment,
    table: TableConfiguration,
    snapshot: &Snapshot,
) -> DeltaResult<EncodedCheckpoint> {
    let source = Arc::new(delta_kernel::Snapshot::try_new(segment, table)?).create_checkpoint_writer(engine)?;
    let mut batches = source
        .checkpoint_data(engine)?
        .map(|batch| without_removed_files(&batch?.apply_selection_vector()?.try_into_record_batch()?, snapshot));
    let first = batches.next().ok_or(delta_kernel::Error::MissingMetadata)??;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROWS_PER_GROUP));
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut parquet = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut parquet, first.schema(), options)?;
    let mut files = 0;
    for batch in [Ok(first)].into_iter().chain(batches) {
        let batch = batch?;
        files += batch.column_by_name("add").map_or(0, |adds| adds.len() - adds.null_count());
        writer.write(&batch)?;
    }
    let actions = writer.close()?.file_metadata().num_rows();
    if files != snapshot.files.len() {
        return Err(delta_kernel::Error::generic("its files are not those of the snapshot"));
    }
    Ok(EncodedCheckpoint { parquet, actions })
}

/// Drops the `add` actions that `snapshot` does not have. The kernel keeps a file that was removed, or added again,
/// under another spelling of its path.
fn without_removed_files(batch: &RecordBatch, snapshot: &Snapshot) -> DeltaResult<RecordBatch> {
    let mut kept = vec![true; batch.num_rows()];
    for (row, add) in kernel::adds(batch)? {
        let live = snapshot.files.get(&FileKey::new(&snapshot.root, &add.path, &add.deletion_vector));
        kept[row] = live.is_some_and(|live| live.path == add.path);
    }
    Ok(filter_record_batch(batch, &BooleanArray::from(kept))?)
}
