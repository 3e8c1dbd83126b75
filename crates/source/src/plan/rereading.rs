//! Whether the rows behind a cursor would have other values if they were read now.
//!
//! That happens when `writer_time_zone` changes, and after an upgrade from an earlier [`EDITION`]. A mirror could then
//! no longer find the row that an update replaces, and a rollup would subtract from the wrong group.

use arrow::datatypes::SchemaRef;
use deltatap_core::{ErrorKind, Result, Scan, ScanFor, Version};
use deltatap_delta_log::WriterZone;

use super::Planner;
use crate::{
    cursor::{EDITION, TableCursor},
    read::was_misread,
};

impl Planner {
    pub(super) async fn would_read_differently(&self, place: &TableCursor, scan_for: ScanFor<'_>) -> Result<bool> {
        let Some(version) = place.reached() else { return Ok(false) };
        let pinned = self.follow.reads_history().then_some(version);
        match self.differs_at(pinned, place, scan_for).await {
            // The latest version is the next best evidence.
            Err(error) if error.kind() == ErrorKind::HistoryLost => self.differs_at(None, place, scan_for).await,
            differs => differs,
        }
    }

    async fn differs_at(&self, version: Option<Version>, place: &TableCursor, scan_for: ScanFor<'_>) -> Result<bool> {
        let has_a_zone = place.columns.zone.is_some() || self.writer_zone != WriterZone::default();
        if has_a_zone && !place.columns.is_empty() {
            let shape = self.shape(&self.log.definition(version).await?.1)?;
            if shape.zone_in_use(&scan_for(&shape.arrow)?.columns) != place.columns.zone {
                return Ok(true);
            }
        }
        if place.edition >= EDITION {
            return Ok(false);
        }
        // A misread value may have passed a filter that rules out its file today.
        let unfiltered = |schema: &SchemaRef| Ok(Scan { predicate: None, ..scan_for(schema)? });
        let scan = self.scan_snapshot(version, None, &TableCursor::default(), &unfiltered).await?;
        was_misread(&scan.files, &scan.projection).await
    }
}
