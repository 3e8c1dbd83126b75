//! Lists a log's commits and checkpoints, and chooses the *segment* that rebuilds a version.
//!
//! A segment is a checkpoint, if there is one, and every commit after it. The kernel lists the files, but we choose the
//! segment. The kernel's own choice fails on a stale `_last_checkpoint` and on a checkpoint that is half written.

use std::collections::BTreeMap;

use delta_kernel::{
    DeltaResult, Engine,
    log_segment::LogSegment,
    log_segment_files::{
        LogSegmentFiles, group_checkpoint_parts, list_delta_log_from_storage, should_process_log_file,
    },
    path::{LogPathFileType, ParsedLogPath},
};
use deltatap_core::Result;
use deltatap_storage::Location;
use serde::Deserialize;

use super::{CommitForm, damaged, log_url, run};
use crate::files;

/// The files of one checkpoint.
pub(crate) type CheckpointParts = Vec<ParsedLogPath>;

pub(crate) struct LogListing {
    /// Earlier versions were not listed.
    pub(crate) first: u64,
    commits: BTreeMap<u64, ParsedLogPath>,
    /// The checkpoints that have all their parts, oldest first.
    pub(crate) checkpoints: Vec<CheckpointParts>,
}

impl LogListing {
    /// Lists version `first` and later ones.
    pub(crate) async fn read(folder: &Location, first: u64) -> Result<Self> {
        let listing = run(folder, CommitForm::AsWritten, move |engine| Self::list(engine, first)).await?;
        listing.map_err(|cause| damaged(folder, cause))
    }

    /// Lists enough to rebuild `version`, or the newest. `_last_checkpoint` is only a hint of where to start.
    pub(crate) async fn read_for(folder: &Location, version: Option<u64>) -> Result<Self> {
        #[derive(Deserialize)]
        struct LastCheckpoint {
            version: u64,
        }
        let version = version.unwrap_or(u64::MAX);
        let hint = files::get(&folder.join("_last_checkpoint")?).await?;
        let hint = hint.and_then(|(_, json)| serde_json::from_slice::<LastCheckpoint>(&json).ok());
        if let Some(hint) = hint.filter(|hint| hint.version <= version) {
            let listing = Self::read(folder, hint.version).await?;
            if listing.checkpoint_for(version).is_some() {
                return Ok(listing);
            }
        }
        Self::read(folder, 0).await
    }

    fn list(engine: &dyn Engine, first: u64) -> DeltaResult<Self> {
        let mut commits = BTreeMap::new();
        let mut parts = BTreeMap::<u64, CheckpointParts>::new();
        for file in list_delta_log_from_storage(&*engine.storage_handler(), &log_url(), first, u64::MAX, None)? {
            let file = file?;
            if file.is_commit() {
                commits.insert(file.version, file);
            } else if file.is_checkpoint() && should_process_log_file(&file) {
                parts.entry(file.version).or_default().push(file);
            }
        }
        let checkpoints = parts.into_values().flat_map(|parts| BTreeMap::from_iter(group_checkpoint_parts(parts)));
        let checkpoints = checkpoints.map(|(_, parts)| parts).filter(has_every_part).collect();
        Ok(Self { first, commits, checkpoints })
    }

    pub(crate) fn latest(&self) -> Option<u64> {
        self.commits.keys().next_back().copied().max(self.checkpoints.last().map(|parts| parts[0].version))
    }

    /// The oldest version whose state can be rebuilt.
    pub(crate) fn earliest(&self) -> Option<u64> {
        if self.commits.contains_key(&0) { Some(0) } else { self.checkpoints.first().map(|parts| parts[0].version) }
    }

    pub(crate) fn commit(&self, version: u64) -> Option<&ParsedLogPath> {
        self.commits.get(&version)
    }

    /// The newest checkpoint at or before `version`.
    pub(crate) fn checkpoint_for(&self, version: u64) -> Option<&CheckpointParts> {
        self.checkpoints.iter().rfind(|parts| parts[0].version <= version)
    }

    /// The commits that lead from `checkpoint` to `version`, or the first version that is missing.
    pub(crate) fn commits_after(
        &self,
        checkpoint: Option<&CheckpointParts>,
        version: u64,
    ) -> Result<Vec<ParsedLogPath>, u64> {
        let first = checkpoint.map_or(0, |parts| parts[0].version + 1);
        (first..=version).map(|version| self.commit(version).cloned().ok_or(version)).collect()
    }
}

fn has_every_part(parts: &CheckpointParts) -> bool {
    match parts[0].file_type {
        LogPathFileType::MultiPartCheckpoint { num_parts, .. } => parts.len() == num_parts as usize,
        _ => true,
    }
}

/// A segment for the kernel. Either `checkpoint` or `commits` may be empty.
pub(crate) fn segment(checkpoint: CheckpointParts, commits: Vec<ParsedLogPath>) -> DeltaResult<LogSegment> {
    let files = LogSegmentFiles {
        max_published_version: commits.last().map(|commit| commit.version),
        latest_commit_file: commits.last().cloned(),
        ascending_commit_files: commits,
        checkpoint_parts: checkpoint,
        ..Default::default()
    };
    LogSegment::try_new(files, log_url(), None, None)
}
