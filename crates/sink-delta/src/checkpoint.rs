//! Decides when the Delta log gets a checkpoint, and stores it. A checkpoint holds the table's state at one version, so
//! that readers need not replay every commit.

use std::{sync::Arc, time::Duration};

use deltatap_core::Result;
use deltatap_delta_log::{DeltaLog, Metadata, Snapshot};
use deltatap_lake::objects;
use serde_json::json;

use crate::plan::properties::{self, CHECKPOINT_INTERVAL, FILE_RETENTION};

const DEFAULT_INTERVAL: usize = 100;
/// How long other engines expect a checkpoint to keep a `remove` action, unless the table says otherwise.
const DEFAULT_TOMBSTONE_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Checkpointer {
    /// The version of the newest checkpoint that we know of, or 0. It saves reading the log at every commit.
    newest: u64,
}

impl Checkpointer {
    /// A checkpoint is due if there is none since the last multiple of the interval. So if a crash prevents the one of
    /// version 100, the commit of version 101 writes one.
    pub(crate) async fn write_if_due(&mut self, log: &DeltaLog, snapshot: &Arc<Snapshot>) -> Result<()> {
        let header = &snapshot.header;
        let interval = properties::count(&header.metadata, CHECKPOINT_INTERVAL).unwrap_or(DEFAULT_INTERVAL);
        let version = header.version.0;
        self.write_unless_since(log, snapshot, version - version % interval.max(1) as u64).await.map(drop)
    }

    /// Writes a checkpoint of `snapshot`, unless there is one of `version` or later. Returns whether it wrote one.
    pub(crate) async fn write_unless_since(
        &mut self,
        log: &DeltaLog,
        snapshot: &Arc<Snapshot>,
        version: u64,
    ) -> Result<bool> {
        if self.newest < version {
            self.newest = log.newest_checkpoint(None).await?.map_or(0, |newest| newest.0);
        }
        if self.newest >= version {
            return Ok(false);
        }
        let version = snapshot.header.version.0;
        let checkpoint = log.encode_checkpoint(snapshot.clone(), tombstone_life(&snapshot.header.metadata)).await?;
        let folder = log.folder();
        // If the file exists, another writer may still be writing it. So `_last_checkpoint` must not point to it.
        if !objects::create(&folder.join(&format!("{version:020}.checkpoint.parquet"))?, checkpoint.parquet).await? {
            return Ok(false);
        }
        if folder.local_path().is_some() {
            // On a local disk, Spark keeps a checksum beside each file. A stale one would make it refuse our new hint.
            objects::delete(folder, vec!["._last_checkpoint.crc".into()]).await?;
        }
        let hint = json!({"version": version, "size": checkpoint.actions});
        objects::overwrite(&folder.join("_last_checkpoint")?, hint.to_string()).await?;
        self.newest = version;
        Ok(true)
    }
}

/// How long a checkpoint keeps the `remove` action of a file. If the table's setting cannot be read, it keeps them all.
fn tombstone_life(metadata: &Metadata) -> Duration {
    properties::duration_or(metadata, FILE_RETENTION, DEFAULT_TOMBSTONE_LIFE).unwrap_or(Duration::MAX)
}
