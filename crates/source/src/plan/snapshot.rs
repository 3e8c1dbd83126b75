//! Plans that read a snapshot: every stream's first load, and each later step of a stream without history.
//!
//! Invariant: a cursor's "so many files are done" is trusted only while the sorted list of files has the same digest.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltatap_core::{Contents, Error, Plan, PlanRequest, Result, Scan, ScanFor, Version};
use deltatap_data_file::TableSchema;

use super::{
    follow::Follow,
    lineage::{check_id, trail_at},
    scan::{SnapshotScan, files_digest},
    table::SourceTable,
    watermark::{Watermark, rows_from_floor},
};
use crate::{
    cursor::{ColumnMatch, SnapshotProgress, TableCursor, WatermarkValue},
    log::{DataFile, Definition, IdScheme},
};

/// Fewer bytes than this are not worth a parallel loader of their own.
const SMALLEST_SHARE: u64 = 2 << 20;

/// Plans for one stream, which stands at `cursor`.
pub(super) struct SnapshotPlanner<'a> {
    pub table: &'a SourceTable,
    pub follow: &'a Follow,
    pub cursor: &'a TableCursor,
    pub request: PlanRequest<'a>,
}

impl SnapshotPlanner<'_> {
    /// What is left of the stream's first snapshot. With `until`, only the one part that ends there.
    pub(super) async fn first_load(&self, progress: &SnapshotProgress, until: Option<&TableCursor>) -> Result<Plan> {
        let stop = until.and_then(|until| until.snapshot.as_ref());
        let earlier = stop.unwrap_or(progress);
        // Without history, only the latest version can be listed.
        let pinned = self.follow.reads_history().then_some(progress.version);
        let scheme = earlier.scheme.filter(|_| pinned.is_some());
        let mut scan = self.scan(pinned, scheme, self.request.scan_for).await?;
        if pinned.is_some() {
            check_id(self.table, self.cursor, scan.table_id())?;
        }
        let finished = self.cursor_after(&scan).await?;
        let digest = scan.order_digest();
        let changed = earlier.digest.as_ref().is_some_and(|earlier| *earlier != digest);
        if changed || !(progress.files..=scan.files.len()).contains(&earlier.files) {
            if pinned.is_none() {
                return Ok(scan.plan(Contents::Reload, vec![scan.part(&scan.files, &finished)]));
            }
            let error = Error::history_lost("the snapshot's files are not those that its first parts were read from");
            return Err(self.table.blame(scan.version, error.help("start again from a snapshot")));
        }
        let mut done = progress.files;
        let ends = match until {
            Some(_) => vec![stop.map_or(scan.files.len(), |stop| stop.files)],
            None => even_cuts(&scan.files[done..], &self.request).into_iter().map(|end| done + end).collect(),
        };
        let mut projection = scan.projection.with(scan.projection.scan.clone())?;
        projection.parts_at_once = ends.len().min(self.request.parallelism);
        scan.projection = Arc::new(projection);
        let mut parts = Vec::new();
        for end in ends {
            let progress = SnapshotProgress {
                version: scan.version,
                files: end,
                digest: Some(digest.clone()),
                scheme: scan.scheme,
            };
            let unfinished = TableCursor {
                version: None,
                snapshot: Some(progress),
                watermark: None,
                files_digest: None,
                ..finished.clone()
            };
            let cursor = if end == scan.files.len() { &finished } else { &unfinished };
            parts.push(scan.part(&scan.files[done..end], cursor));
            done = end;
        }
        Ok(scan.plan(Contents::Snapshot, parts))
    }

    /// The whole of the latest snapshot, unless the stream has read just that.
    pub(super) async fn reload(&self) -> Result<Option<Plan>> {
        let Some(scan) = self.scan_latest(self.request.scan_for).await? else { return Ok(None) };
        let end = self.cursor_after(&scan).await?;
        if end.version == self.cursor.version && end.files_digest == self.cursor.files_digest {
            return Ok(None);
        }
        Ok(Some(scan.plan(Contents::Reload, vec![scan.part(&scan.files, &end)])))
    }

    /// The latest snapshot's rows from the stream's watermark on, unless the stream has read just those.
    pub(super) async fn upserts(&self, watermark: &Watermark) -> Result<Option<Plan>> {
        let seen = watermark.seen_by(self.cursor);
        let scan_for = |schema: &SchemaRef| {
            let predicate = watermark.predicate(seen, schema)?;
            Ok(Scan { predicate, limit: None, ..(self.request.scan_for)(schema)? })
        };
        let Some(scan) = self.scan_latest(&scan_for).await? else { return Ok(None) };
        if scan.table_id() != self.cursor.table_id {
            // The table was replaced, and a watermark would not see the rows that are gone.
            return self.reload().await;
        }
        let is_same_version = Some(scan.version) == self.cursor.version;
        if is_same_version && self.cursor.files_digest == Some(files_digest(scan.files.iter())) {
            return Ok(None);
        }
        let end = self.cursor_after_upserts(&scan, watermark, seen).await?;
        let mut part = scan.part(&scan.files, &end);
        if let Some(rows) = rows_from_floor(watermark, &scan)? {
            part.rows = rows;
        }
        Ok(Some(scan.plan(Contents::Upserts, vec![part])))
    }

    /// Lists a snapshot, provided that the columns which the stream has read still mean the same in it.
    async fn scan(
        &self,
        version: Option<Version>,
        scheme: Option<IdScheme>,
        scan_for: ScanFor<'_>,
    ) -> Result<SnapshotScan> {
        let check = |definition: &Definition, schema: &TableSchema| {
            let by = match self.follow {
                Follow::Snapshots => ColumnMatch::ByName,
                Follow::Watermark(_) if definition.metadata.id != self.cursor.table_id => ColumnMatch::ByName,
                _ => ColumnMatch::ByStorage,
            };
            self.cursor.columns.check(schema, by, scan_for)
        };
        SnapshotScan::list_checked(self.table, version, scheme, scan_for, check).await
    }

    /// The latest snapshot, or `None` if it is older than the cursor, as on a server's stale replica.
    async fn scan_latest(&self, scan_for: ScanFor<'_>) -> Result<Option<SnapshotScan>> {
        let scan = self.scan(None, None, scan_for).await?;
        Ok((Some(scan.version) >= self.cursor.version).then_some(scan))
    }

    /// Where the stream stands once it has all the rows of `scan`, which is a whole snapshot.
    async fn cursor_after(&self, scan: &SnapshotScan) -> Result<TableCursor> {
        let finished = scan.finished(self.cursor);
        match self.follow {
            Follow::Changes => Ok(finished),
            Follow::Snapshots => Ok(TableCursor { files_digest: Some(files_digest(scan.files.iter())), ..finished }),
            Follow::Watermark(watermark) => self.cursor_after_upserts(scan, watermark, None).await,
        }
    }

    /// Where the stream stands once it has read `scan`. `seen` is the greatest value that it had read before.
    async fn cursor_after_upserts(
        &self,
        scan: &SnapshotScan,
        watermark: &Watermark,
        seen: Option<&WatermarkValue>,
    ) -> Result<TableCursor> {
        let mut end = scan.finished(self.cursor);
        end.watermark = watermark.greatest(scan, seen).await?;
        end.files_digest = Some(watermark.digest_of_next_scan(scan, end.watermark.as_ref())?);
        // A stream that has no trail is on a share without history. Asking for one at every version would be in vain.
        if self.cursor.trail.is_some() && end.trail.is_none() {
            end.trail = trail_at(&*self.table.log, scan.version).await;
        }
        Ok(end)
    }
}

/// The index in `files` at which each part ends. Each part aims at an equal share of the bytes that are left, so that
/// parallel loaders finish together.
fn even_cuts(files: &[DataFile], request: &PlanRequest<'_>) -> Vec<usize> {
    let mut left: u64 = files.iter().map(|file| file.size).sum();
    let part_bytes = request.part_bytes.max(1);
    let loaders = (left / SMALLEST_SHARE).clamp(1, request.parallelism.max(1) as u64);
    let mut parts_left = left.div_ceil(part_bytes).next_multiple_of(loaders);
    let mut ends = Vec::new();
    let mut bytes = 0;
    for (index, file) in files.iter().enumerate() {
        if bytes > 0 && parts_left > 1 && bytes + file.size / 2 > left / parts_left {
            ends.push(index);
            left -= bytes;
            bytes = 0;
            parts_left = (parts_left - 1).max(left / part_bytes);
        }
        bytes += file.size;
    }
    ends.push(files.len());
    ends
}
