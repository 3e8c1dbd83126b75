//! What a writer must know to write checkpoints and to clean up the log.

use std::collections::BTreeMap;

use deltatap_core::{Result, Version};
use deltatap_storage::Location;
use futures::TryStreamExt;

use crate::{
    DeltaLog, FileAction, Remove,
    checkpoint::{self, Wanted},
    snapshot::key,
};

impl DeltaLog {
    /// The `_delta_log` folder.
    pub fn folder(&self) -> &Location {
        &self.folder
    }

    /// The version of the newest whole checkpoint, or of the newest one at or before `limit`.
    pub async fn newest_checkpoint(&self, limit: Option<Version>) -> Result<Option<Version>> {
        let limit = limit.map(|version| version.0);
        Ok(self.list_for(limit).await?.checkpoint_for(limit.unwrap_or(u64::MAX)).map(|(version, _)| Version(version)))
    }

    /// The removes made after the time `since` whose files are not in the table at `version`.
    pub async fn tombstones(&self, version: Version, since: i64) -> Result<Vec<Remove>> {
        let mut tombstones = BTreeMap::new();
        let mut absorb = |mut files: Vec<FileAction>| {
            // An add outlives a remove of the same file in the same commit.
            files.sort_by_key(|file| matches!(file, FileAction::Add(_)));
            for file in files {
                match file {
                    FileAction::Remove(remove) if remove.deletion_timestamp > Some(since) => {
                        tombstones.insert(key(&remove.path, &remove.deletion_vector), remove)
                    }
                    FileAction::Add(add) => tombstones.remove(&key(&add.path, &add.deletion_vector)),
                    _ => None,
                };
            }
        };
        let (listing, mut next) = (self.list_for(Some(version.0)).await?, 0);
        if let Some((at, parts)) = listing.checkpoint_for(version.0) {
            checkpoint::read(&self.folder, parts, Wanted::Tombstones, &mut |actions| absorb(actions.files)).await?;
            next = at + 1;
        }
        let mut commits = self.read_commits(next..=version.0);
        while let Some(commit) = commits.try_next().await? {
            absorb(commit.files);
        }
        Ok(tombstones.into_values().collect())
    }
}
