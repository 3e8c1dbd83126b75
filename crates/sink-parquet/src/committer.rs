//! Commits one writer's batches, each by creating the stream's next manifest.
//!
//! Invariant: a commit takes the number that follows this writer's own last manifest. A later writer of the stream
//! takes that number when it opens. So a commit succeeds only while our last manifest is the stored progress, and
//! the [`Fence`] can make its checks against our copy of it.

use std::sync::Arc;

use deltatap_core::{Advance, Error, Fence, Result};
use deltatap_lake::{DataFile, Staging, stream_digest};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::{
    folder::TargetFolder,
    manifest::{CommittedFile, Manifest, NumberedManifest},
    publish::publish,
    settings::ParquetSettings,
};

pub(crate) struct ManifestCommitter {
    settings: Arc<ParquetSettings>,
    fence: Fence,
    /// The stream's digest.
    stream: String,
    /// The number of the manifest that opened this writer.
    opened: u64,
    /// This writer's last manifest. Its files have been published, so its `files` are left empty.
    last: Mutex<NumberedManifest>,
}

impl ManifestCommitter {
    /// `opening` is the manifest that stored this writer's epoch.
    pub(crate) fn new(settings: Arc<ParquetSettings>, opening: NumberedManifest) -> Self {
        Self {
            settings,
            fence: Fence::new(opening.manifest.epoch),
            stream: stream_digest(&opening.manifest.stream),
            opened: opening.number,
            last: Mutex::new(opening),
        }
    }

    /// How the paths of this writer's staged files begin.
    pub(crate) fn staged_prefix(&self) -> String {
        TargetFolder::staged_prefix(&self.stream, self.opened)
    }

    /// Commits `files`, which `staging` wrote, together with the new position. Then it publishes them.
    pub(crate) async fn commit(&self, advance: Advance, staging: Option<&Staging>, files: &[DataFile]) -> Result<()> {
        let folder = &self.settings.folder;
        let mut last = self.last.lock().await;
        // If our last manifest is gone, the folder may have been deleted, and the stream must not go on from the middle.
        // If a staged file is gone, its rows must not count as delivered.
        let (has_last, has_files) =
            tokio::try_join!(folder.has_manifest(&self.stream, last.number), self.are_all_staged(files))?;
        let checked = self.fence.check_commit(last.manifest.epoch, last.manifest.position.as_ref(), &advance);
        if checked.is_err() || !has_last || !has_files {
            return Err(self.refusal().await?);
        }

        let number = last.number + 1;
        let mut manifest = Manifest { position: Some(advance.to), ..last.manifest.clone() };
        if !files.is_empty() {
            manifest.partition_by = Some(self.settings.lowercase_partition_by());
            manifest.files = with_published_names(files, number);
        }
        staging.inspect(|staging| staging.keep());
        if !folder.append(&self.stream, number, &manifest).await? {
            return Err(self.refusal().await?);
        }

        if let Some(lost) = publish(folder, &std::mem::take(&mut manifest.files)).await?.first() {
            return Err(Error::failed(format!("{} was deleted as it was committed", folder.root.join(&lost.staged)?))
                .help("let nothing else delete from `_deltatap`; to get its rows, empty the folder and run again"));
        }
        *last = NumberedManifest { number, manifest };
        Ok(())
    }

    async fn are_all_staged(&self, files: &[DataFile]) -> Result<bool> {
        if files.is_empty() {
            return Ok(true);
        }
        let staged = self.settings.folder.staged_paths().await?;
        Ok(files.iter().all(|file| staged.contains(&file.path)))
    }

    /// The error for a commit that cannot be made. It reads the stored epoch, to see whether a newer run is the cause.
    async fn refusal(&self) -> Result<Error> {
        let folder = &self.settings.folder;
        Ok(match folder.newest().await?.get(&self.stream).map(|newest| newest.manifest.epoch) {
            Some(stored) if self.fence.is_replaced_by(stored) => self.fence.refusal(stored),
            _ => Error::transient(format!("the stream's own files in {} are not as it left them", folder.root)),
        })
    }
}

/// Chooses the names that `files` get once the manifest `number` has committed them.
fn with_published_names(files: &[DataFile], number: u64) -> Vec<CommittedFile> {
    let batch = Uuid::new_v4().simple();
    let name = |file: &DataFile| CommittedFile {
        staged: file.path.clone(),
        published: format!("{}part-{number:010}-{:05}-{batch}.parquet", file.partition.folder, file.number),
        size: file.size,
    };
    files.iter().map(name).collect()
}
