//! Finds a stream's position file after another engine has dropped the `txn` that named it.
//!
//! If a table sets a retention for transactions, Spark drops every `txn` that has no time. deltatap 0.1.0 wrote its
//! `txn` actions without one. Such a stream would look new, and would deliver its rows again.

use deltatap_core::{Result, StreamId, Version};
use deltatap_lake::{OWN_FOLDER, objects};

use crate::{
    position_file::{PositionFile, app_id, id_in_name},
    table::TargetTable,
};

const TXN_RETENTION: &str = "delta.setTransactionRetentionDuration";

/// The position file that the dropped `txn` named, found by reading the log backwards. If the log no longer has that
/// commit, this returns the stream's newest file marked as `rewound`, so that the stream stops.
pub(crate) async fn find_position_file(table: &TargetTable, stream: &StreamId) -> Result<Option<PositionFile>> {
    if table.header().metadata.property(TXN_RETENTION).is_none() {
        return Ok(None);
    }
    let mut candidates = Vec::new();
    for name in objects::names(&table.root().join(OWN_FOLDER)?).await? {
        let Some(id) = id_in_name(&name) else { continue };
        let file = PositionFile::read(table.root(), id).await?;
        candidates.extend(file.filter(|file| file.stream == *stream).map(|file| (id, file)));
    }
    let Some(oldest) = candidates.iter().map(|(_, file)| file.checked_version.0).min() else { return Ok(None) };
    for version in (oldest..=table.header().version.0).rev() {
        let Some(commit) = table.log.commit(Version(version)).await? else { break };
        if let Some(txn) = commit.txns.iter().find(|txn| txn.app_id == app_id(stream))
            && let Some(named) = candidates.iter().position(|(id, _)| *id == txn.version)
        {
            return Ok(Some(candidates.swap_remove(named).1));
        }
    }
    let newest = candidates.into_iter().map(|(_, file)| file).max_by_key(|file| file.checked_version);
    Ok(newest.map(|file| PositionFile { rewound: true, ..file }))
}

/// Whether a position file that no `txn` names may still be needed by [`find_position_file`].
pub(crate) fn may_be_needed(table: &TargetTable, file: &PositionFile) -> bool {
    table.header().metadata.property(TXN_RETENTION).is_some() && table.txn(&app_id(&file.stream)).is_none()
}
