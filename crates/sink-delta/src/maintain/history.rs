//! Works out which data files and commits the table's history still needs, and deletes the expired part of the log.

use std::collections::HashSet;

use deltatap_core::{Result, Version};
use deltatap_delta_log::{Add, DeletionVector, FileAction, Remove};
use deltatap_lake::objects;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;

use crate::{position_file::PositionFile, rewind::Rewind, table::TargetTable};

/// A set of files that the log names, with their deletion vectors. The paths are decoded.
#[derive(Default)]
pub(super) struct LoggedPaths(HashSet<String>);

pub(super) struct LogHistory {
    /// The files of the current version and of every version since the cutoff.
    pub(super) needed: LoggedPaths,
    /// The files that older commits name. They have been committed, so no writer is still about to commit them.
    pub(super) committed: LoggedPaths,
    /// The commits from this version on must stay.
    keep_from: Version,
    /// The names in the log's folder, and their versions.
    log_files: Vec<(u64, String)>,
}

impl LoggedPaths {
    fn insert(&mut self, uri: &str, vector: &Option<DeletionVector>) -> Result<()> {
        let vector = vector.as_ref().map(DeletionVector::path).transpose()?.flatten();
        for uri in [uri].into_iter().chain(vector.as_deref()) {
            let path = percent_decode_str(uri).decode_utf8_lossy();
            let segments: Vec<_> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
            // An absolute path may reach the table by another route, such as a mount. So only its last segment is kept,
            // and it matches every file of that name.
            let is_absolute = uri.starts_with('/') || uri.contains(":/");
            self.0.insert(segments[if is_absolute { segments.len().saturating_sub(1) } else { 0 }..].join("/"));
        }
        Ok(())
    }

    /// `path` is relative to the table's root.
    pub(super) fn contains(&self, path: &str) -> bool {
        self.0.contains(path) || path.rsplit_once('/').is_some_and(|(_, name)| self.0.contains(name))
    }
}

impl LogHistory {
    /// Reads the whole log. The files that commits after `file_cutoff` name are needed, and so are the commits after
    /// `log_cutoff`. `streams` are the current position files.
    pub(super) async fn read(
        table: &TargetTable,
        streams: &[PositionFile],
        file_cutoff: i64,
        log_cutoff: i64,
    ) -> Result<Self> {
        let log = &table.log;
        let latest = table.header().version;
        let version = |name: &str| name.split_once('.').filter(|(number, _)| number.len() == 20)?.0.parse().ok();
        let names = objects::names(log.folder()).await?.into_iter();
        let mut log_files: Vec<(u64, _)> = names.filter_map(|name| Some((version(&name)?, name))).collect();
        log_files.sort();
        let first = log_files.first().map_or(0, |(version, _)| *version);
        let mut history =
            Self { needed: LoggedPaths::default(), committed: LoggedPaths::default(), keep_from: latest, log_files };
        table.snapshot.files().try_for_each(|file| history.needed.insert(&file.path, &file.deletion_vector))?;

        let commits = stream::iter(first..=latest.0).map(|version| log.commit(Version(version)));
        let mut commits = commits.buffered(objects::REQUESTS_IN_FLIGHT);
        while let Some(commit) = commits.try_next().await? {
            let Some(commit) = commit else { continue };
            // A stopped stream must still find the commit that took its rows away.
            let rewind = Rewind::of(&commit);
            let has_missed = |stream: &PositionFile| {
                stream.has_progress()
                    && stream.checked_version < commit.version
                    && rewind.undoes(stream.position.as_ref())
            };
            if commit.timestamp > log_cutoff || streams.iter().any(has_missed) {
                // Reading a commit's changes also takes the version before it.
                history.keep_from = history.keep_from.min(Version(commit.version.0.saturating_sub(1)));
            }
            let paths = if commit.timestamp > file_cutoff { &mut history.needed } else { &mut history.committed };
            commit.files.iter().try_for_each(|file| match file {
                FileAction::Add(Add { deletion_vector, .. }) | FileAction::Remove(Remove { deletion_vector, .. }) => {
                    paths.insert(file.path(), deletion_vector)
                }
                FileAction::Cdc(_) => paths.insert(file.path(), &None),
            })?;
        }
        Ok(history)
    }

    /// Finds the newest checkpoint from which all kept versions can be rebuilt, and deletes the log's files before it,
    /// oldest first. Returns how many it deleted.
    pub(super) async fn clean_log(self, table: &TargetTable) -> Result<usize> {
        let floor = table.log.newest_checkpoint(Some(self.keep_from)).await?.map_or(0, |checkpoint| checkpoint.0);
        let expired: Vec<_> =
            self.log_files.into_iter().filter(|(version, _)| *version < floor).map(|(_, name)| name).collect();
        let count = expired.len();
        objects::delete(table.log.folder(), expired).await.map(|()| count)
    }
}
