//! Follows a table without its history, by looking at its latest snapshot.

use deltatap_core::{Contents, Plan, PlanRequest, Result, ScanFor};

use super::{Follow, Planner, snapshot::SnapshotScan};
use crate::{
    cursor::TableCursor,
    log::DataFile,
    trail::{digest, digest_of_set},
};

impl Planner {
    pub(super) async fn plan_reload(&self, place: &TableCursor, request: PlanRequest<'_>) -> Result<Option<Plan>> {
        let Some(scan) = self.scan_latest(place, request.scan_for).await? else { return Ok(None) };
        let after = self.place_after(&scan, place).await?;
        if after.version == place.version && after.listing == place.listing {
            return Ok(None);
        }
        Ok(Some(scan.plan(Contents::Reload, vec![scan.part(&scan.files, &after)])))
    }

    /// The latest snapshot, or `None` if it is older than `place`, as on a server's stale replica.
    pub(super) async fn scan_latest(&self, place: &TableCursor, scan_for: ScanFor<'_>) -> Result<Option<SnapshotScan>> {
        let scan = self.scan_snapshot(None, None, place, scan_for).await?;
        Ok((Some(scan.version) >= place.version).then_some(scan))
    }

    /// Where a stream that stood at `place` stands once it has all the rows of `scan`.
    pub(super) async fn place_after(&self, scan: &SnapshotScan, place: &TableCursor) -> Result<TableCursor> {
        let finished = scan.finished(place);
        match &self.follow {
            Follow::Changes => Ok(finished),
            Follow::Snapshots => Ok(TableCursor { listing: Some(listing_digest(scan.files.iter())), ..finished }),
            Follow::Watermark(watermark) => self.place_after_upserts(scan, place, watermark, None).await,
        }
    }
}

/// Changes whenever the files' rows may have.
pub(super) fn listing_digest<'a>(files: impl Iterator<Item = &'a DataFile>) -> String {
    digest_of_set(files.map(|file| {
        let deleted_rows = file.vector.as_ref().map_or(0, |vector| vector.descriptor.cardinality);
        digest([&file.id, &format!("{} {deleted_rows}", file.size), file.stats.as_deref().unwrap_or_default()])
    }))
}
