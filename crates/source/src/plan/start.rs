//! The cursor that a stream starts from, both when the stream is new and when an earlier release stored its cursor.

use deltatap_core::{Error, ErrorKind, Result, Start, Table, Version};

use super::{follow::Follow, lineage::trail_at, table::SourceTable};
use crate::cursor::{EDITION, SnapshotProgress, TableCursor, head_version};

/// The cursor of a new stream. `now` describes the table as it is.
pub(super) async fn first_cursor(
    table: &SourceTable,
    follow: &Follow,
    start: Start,
    now: &Table,
) -> Result<TableCursor> {
    let newest = head_version(&now.head)?;
    let mut cursor = TableCursor { table_id: now.id.clone(), edition: EDITION, ..Default::default() };
    let before = |version: u64| version.checked_sub(1).map(Version);
    if follow.reads_history() {
        // Naming the version makes a share without history refuse now, before the stream's start is stored.
        cursor.table_id = table.id_at(Some(newest)).await?;
    } else if start != Start::Snapshot {
        return Err(Error::config("a source that follows snapshots or a watermark must start from a snapshot")
            .help("remove `start`"));
    }
    match start {
        Start::Snapshot => {
            cursor.snapshot = Some(SnapshotProgress { version: newest, files: 0, digest: None, scheme: None });
        }
        Start::Latest => cursor.version = Some(newest),
        Start::Version(first) if first > newest.0 + 1 => {
            return Err(Error::config(format!("{} has no version {first}", table.name))
                .help(format!("its newest version is {newest}")));
        }
        Start::Version(first) => cursor.version = before(first),
        Start::Timestamp(time) => match table.log.version_since(time).await? {
            Some(first) => cursor.version = before(first.0),
            None => {
                cursor.version = Some(newest);
                cursor.not_before = Some(time.0.timestamp_micros());
            }
        },
    }
    match cursor.reached() {
        Some(version) if version == newest && follow.keeps_a_trail() => {
            cursor.trail = trail_at(&*table.log, version).await;
        }
        // The table may have been replaced since that version, and have another id now.
        Some(version) if version < newest => {
            cursor.table_id = id_around(table, version).await?.unwrap_or(cursor.table_id);
        }
        _ => {}
    }
    Ok(cursor)
}

/// The table's id at `version`, or at the next version if a cleaned log starts there.
async fn id_around(table: &SourceTable, version: Version) -> Result<Option<String>> {
    for version in [version, Version(version.0 + 1)] {
        match table.id_at(Some(version)).await {
            Ok(id) => return Ok(Some(id)),
            Err(error) if error.kind() == ErrorKind::HistoryLost => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// `cursor` with a trail and the current edition, or `None` if there is nothing to add.
pub(super) async fn renewed(table: &SourceTable, follow: &Follow, cursor: TableCursor) -> Option<TableCursor> {
    let trail = match cursor.reached() {
        Some(version) if cursor.trail.is_none() && follow.keeps_a_trail() => trail_at(&*table.log, version).await,
        _ => cursor.trail.clone(),
    };
    (trail != cursor.trail || cursor.edition < EDITION).then_some(TableCursor { trail, edition: EDITION, ..cursor })
}
