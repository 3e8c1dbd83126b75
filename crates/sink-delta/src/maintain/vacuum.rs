//! Deletes the files that nobody can need any more.
//!
//! Invariant: the folder is listed before the log is read. So each listed file is judged by a log that is newer than
//! the file. In the other order, a file that was committed in between would look abandoned.

use std::{collections::HashSet, time::Duration};

use deltatap_core::{Error, Result};
use deltatap_delta_log::Metadata;
use deltatap_lake::{OWN_FOLDER, objects};
use futures::TryStreamExt;

use super::{history::LogHistory, sidecars};
use crate::{
    expired,
    files::{CHANGE_FOLDER, UNCOMMITTED_LIFE, writer_of},
    plan::{
        features::check_writable,
        properties::{self, FILE_RETENTION, LOG_CLEANUP, LOG_RETENTION},
    },
    position_file::{self, CurrentFiles, PositionFile, app_id},
    settings::DeltaSettings,
    table::TargetTable,
    time::{millis, now},
};

#[derive(Default)]
struct ListedFiles {
    /// Data, change and deletion vector files, and when each was written.
    data_files: Vec<(String, i64)>,
    position_ids: Vec<i64>,
}

pub(super) async fn vacuum(settings: &DeltaSettings, table: &mut TargetTable) -> Result<Vec<String>> {
    let began = now();
    let listed = list(table).await?;
    table.catch_up().await?;
    let current = position_file::read_current(table).await?;
    let metadata = &table.header().metadata;
    check_writable(&table.header().protocol, metadata)?;
    let cutoff =
        |property| Ok::<_, Error>(began.saturating_sub(millis(retention(metadata, property)?.max(settings.retain))));
    let file_cutoff = cutoff(FILE_RETENTION)?;
    let streams: Vec<_> = current.values().filter_map(|file| file.contents.clone()).collect();
    // Only the log says when a file was removed, so commits are kept at least as long as files.
    let history = LogHistory::read(table, &streams, file_cutoff, cutoff(LOG_RETENTION)?.min(file_cutoff)).await?;

    // A lost position file might name any writer.
    let has_every_stream = streams.len() == current.len();
    let was_replaced = |writer| has_every_stream && streams.iter().all(|stream| stream.writer != writer);
    let is_dead = |(path, written): &(String, i64)| {
        let cannot_be_committed = history.committed.contains(path)
            || writer_of(path).is_some_and(was_replaced)
            || *written < began - UNCOMMITTED_LIFE;
        cannot_be_committed && *written <= file_cutoff && !history.needed.contains(path)
    };
    let dead: Vec<_> = listed.data_files.into_iter().filter(is_dead).map(|(path, _)| path).collect();
    let mut counts = vec![(dead.len(), "data files")];
    objects::delete(table.root(), dead).await?;
    counts.push((delete_dead_position_files(table, listed.position_ids, &current).await?, "position files"));
    if metadata.property(LOG_CLEANUP).is_none() || metadata.is_enabled(LOG_CLEANUP) {
        counts.push((history.clean_log(table).await?, "log files"));
        counts.push((sidecars::clean(&table.log).await?, "checkpoint sidecars"));
    }
    Ok(counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, kind)| format!("deleted {count} old {kind}"))
        .collect())
}

/// How long the table's own `property` asks for files to be kept. A value that cannot be read is an error, because a
/// guess could delete files that readers still need.
fn retention(metadata: &Metadata, property: &str) -> Result<Duration> {
    properties::duration_or(metadata, property, Duration::ZERO).map_err(|text| {
        Error::config(format!("nothing was vacuumed, because the table's `{property}` is not a duration: `{text}`"))
            .help("set it to one such as `interval 30 days`, in the sink's `properties` or with another engine")
    })
}

async fn list(table: &TargetTable) -> Result<ListedFiles> {
    let mut listed = ListedFiles::default();
    let mut nested_targets = HashSet::new();
    let mut files = objects::walk(table.root());
    while let Some((path, file)) = files.try_next().await? {
        let own_name = path.strip_prefix(OWN_FOLDER).and_then(|rest| rest.strip_prefix('/'));
        listed.position_ids.extend(own_name.and_then(position_file::id_in_name));
        let marker = path.find("/_delta_log/").or_else(|| path.find(&format!("/{OWN_FOLDER}/")));
        nested_targets.extend(marker.map(|end| path[..=end].to_owned()));
        let is_data = path.ends_with(".parquet") || (path.contains("deletion_vector_") && path.ends_with(".bin"));
        if is_data && !objects::is_hidden(path.strip_prefix(CHANGE_FOLDER).unwrap_or(&path)) {
            listed.data_files.push((path, file.last_modified.timestamp_millis()));
        }
    }
    // Another table or sink may live in a subfolder.
    listed.data_files.retain(|(path, _)| !nested_targets.iter().any(|folder| path.starts_with(folder)));
    Ok(listed)
}

/// Deletes the position files that can never be committed, and returns how many. A file can be committed only while its
/// stream's `txn` names the file that it replaces, and an id is never used again.
async fn delete_dead_position_files(table: &TargetTable, listed: Vec<i64>, current: &CurrentFiles) -> Result<usize> {
    let mut dead = Vec::new();
    for id in listed.into_iter().filter(|id| current.values().all(|file| file.id != *id)) {
        let file = PositionFile::read(table.root(), id).await?;
        let file = file.filter(|file| !expired::may_be_needed(table, file));
        if file.is_some_and(|file| file.replaces != table.txn(&app_id(&file.stream))) {
            dead.push(position_file::path(id));
        }
    }
    let count = dead.len();
    objects::delete(table.root(), dead).await.map(|()| count)
}
