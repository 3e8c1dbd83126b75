//! Plans a table's rows at one version.
//!
//! Invariant: "so many files are done" is trusted only while the sorted list of files has the same digest.

use std::sync::Arc;

use aws_lc_rs::digest;
use deltatap_core::{ChangeType, Contents, Cursor, Error, Part, Plan, PlanRequest, Result, Rows, ScanFor, Version};
use deltatap_data_file::TableSchema;

use super::{Follow, Planner};
use crate::{
    cursor::{Columns, Match, Progress, TableCursor},
    log::{DataFile, Definition, IdScheme, SnapshotRequest},
    prune::file_may_match,
    read::{FileRead, Projection, plain_files, read},
};

/// Less than this is not worth a loader of its own.
const SMALLEST_SHARE: u64 = 2 << 20;

/// The files of a snapshot that a scan needs, by id.
pub(crate) struct SnapshotScan {
    pub version: Version,
    pub shape: Arc<TableSchema>,
    pub files: Vec<DataFile>,
    pub(super) projection: Arc<Projection>,
    timestamp: Option<i64>,
    definition: Definition,
    scheme: Option<IdScheme>,
}

impl Planner {
    pub(crate) async fn scan_snapshot(
        &self,
        version: Option<Version>,
        scheme: Option<IdScheme>,
        place: &TableCursor,
        scan_for: ScanFor<'_>,
    ) -> Result<SnapshotScan> {
        let prepare = |at: Version, definition: &Definition| {
            let shape = self.shape(definition).map_err(|error| self.blame(at, error))?;
            let by = match self.follow {
                Follow::Snapshots => Match::ByName,
                Follow::Watermark(_) if definition.metadata.id != place.table_id => Match::ByName,
                _ => Match::ByStorage,
            };
            place.columns.check(&shape, by, scan_for).map_err(|error| self.blame(at, error))?;
            Ok::<_, Error>((scan_for(&shape.arrow)?, shape))
        };
        // The hints depend on the schema, so it comes first. If the files turn out to have another, theirs counts.
        let (mut at, mut definition) = self.log.definition(version).await?;
        let mut is_second_try = false;
        let (scan, shape, listing) = loop {
            let (scan, shape) = prepare(at, &definition)?;
            let listing = self.log.snapshot(SnapshotRequest { version, scheme, hints: Some((&shape, &scan)) }).await?;
            if self.shape(&listing.definition)? == shape {
                break (scan, shape, listing);
            }
            if is_second_try {
                let table = &self.table;
                return Err(Error::transient(format!("the schema of {table} changed while its files were listed")));
            }
            is_second_try = true;
            at = listing.version;
            definition = listing.definition;
        };
        let mut files = listing.files;
        files.retain(|file| file_may_match(file, &shape, scan.predicate.as_ref()));
        files.sort_by(|a, b| a.id.cmp(&b.id));
        if let Some(limit) = scan.limit {
            files.truncate(enough_for(limit, &files));
        }
        let shape = Arc::new(shape);
        Ok(SnapshotScan {
            version: listing.version,
            projection: Arc::new(Projection::new(self.table.clone(), shape.clone(), scan)?),
            shape,
            files,
            timestamp: listing.timestamp,
            definition: listing.definition,
            scheme: listing.scheme,
        })
    }

    pub(super) async fn plan_snapshot(
        &self,
        place: &TableCursor,
        progress: &Progress,
        until: Option<&TableCursor>,
        request: PlanRequest<'_>,
    ) -> Result<Plan> {
        let stop = until.and_then(|until| until.snapshot.as_ref());
        let earlier = stop.unwrap_or(progress);
        let pinned = matches!(self.follow, Follow::Changes).then_some(progress.version);
        let scheme = earlier.scheme.filter(|_| pinned.is_some());
        let mut scan = self.scan_snapshot(pinned, scheme, place, request.scan_for).await?;
        if pinned.is_some() {
            self.check_id(place, scan.table_id())?;
        }
        let finished = self.place_after(&scan, place).await?;
        let digest = scan.digest();
        let changed = earlier.digest.as_ref().is_some_and(|earlier| *earlier != digest);
        if changed || !(progress.files..=scan.files.len()).contains(&earlier.files) {
            if pinned.is_none() {
                return Ok(scan.plan(Contents::Reload, vec![scan.part(&scan.files, &finished)]));
            }
            let error = Error::history_lost("the snapshot's files are not those that its first parts were read from");
            return Err(self.blame(scan.version, error.help("start again from a snapshot")));
        }
        let mut done = progress.files;
        let ends = match until {
            Some(_) => vec![stop.map_or(scan.files.len(), |stop| stop.files)],
            None => even_cuts(&scan.files[done..], &request).into_iter().map(|end| done + end).collect(),
        };
        let mut projection = scan.projection.with(scan.projection.scan.clone())?;
        projection.parts_at_once = ends.len().min(request.parallelism);
        scan.projection = Arc::new(projection);
        let mut parts = Vec::new();
        for end in ends {
            let progress =
                Progress { version: scan.version, files: end, digest: Some(digest.clone()), scheme: scan.scheme };
            let unfinished = TableCursor {
                version: None,
                snapshot: Some(progress),
                watermark: None,
                listing: None,
                ..finished.clone()
            };
            parts
                .push(scan.part(&scan.files[done..end], if end == scan.files.len() { &finished } else { &unfinished }));
            done = end;
        }
        Ok(scan.plan(Contents::Snapshot, parts))
    }
}

impl SnapshotScan {
    pub(crate) fn rows(&self, files: &[DataFile]) -> Rows {
        self.rows_of(files, self.projection.clone())
    }

    pub(super) fn rows_of(&self, files: &[DataFile], projection: Arc<Projection>) -> Rows {
        read(self.reads(files), projection)
    }

    fn reads(&self, files: &[DataFile]) -> Vec<FileRead> {
        let Self { version, timestamp, .. } = *self;
        let insert = |file: &DataFile| {
            let file = DataFile { stats: None, ..file.clone() };
            FileRead { file, within: None, change: Some(ChangeType::Insert), version, timestamp }
        };
        files.iter().map(insert).collect()
    }

    pub(super) fn table_id(&self) -> &str {
        &self.definition.metadata.id
    }

    /// Where a stream that stood at `before` stands once it has all of this snapshot.
    pub(super) fn finished(&self, before: &TableCursor) -> TableCursor {
        TableCursor {
            table_id: self.table_id().to_owned(),
            trail: before.trail.clone().filter(|_| before.reached() == Some(self.version)),
            edition: before.edition,
            version: Some(self.version),
            columns: Columns::of(&self.shape, &self.projection.scan.columns),
            ..Default::default()
        }
    }

    pub(super) fn part(&self, files: &[DataFile], after: &TableCursor) -> Part {
        let bytes = files.iter().map(|file| file.size.max(1)).sum();
        let reads = self.reads(files);
        Part {
            cursor: Cursor::encode(after),
            span: (self.version..=self.version).into(),
            bytes,
            row_count: self.projection.row_count(files.iter().map(DataFile::live_rows)),
            plain_files: plain_files(&reads, &self.projection),
            rows: read(reads, self.projection.clone()),
        }
    }

    pub(super) fn plan(&self, contents: Contents, parts: Vec<Part>) -> Plan {
        Plan { schema: self.shape.arrow.clone(), contents, parts, rewrites: Vec::new() }
    }

    /// The version counts too, because it fixes the schema and the deletion vectors.
    fn digest(&self) -> String {
        let mut digest = digest::Context::new(&digest::SHA256);
        digest.update(&self.version.0.to_be_bytes());
        for file in &self.files {
            digest.update(file.id.as_bytes());
            digest.update(b"\n");
        }
        hex::encode(&digest.finish().as_ref()[..16])
    }
}

/// How many of the files are sure to hold `limit` rows.
fn enough_for(limit: u64, files: &[DataFile]) -> usize {
    let mut rows = 0;
    let needed = files.iter().take_while(|file| {
        let before = rows;
        rows += file.live_rows().unwrap_or(0);
        before < limit
    });
    needed.count()
}

/// Where each part ends. Each aims at an equal share of what is left, so that parallel loaders finish together.
fn even_cuts(files: &[DataFile], request: &PlanRequest<'_>) -> Vec<usize> {
    let mut left: u64 = files.iter().map(|file| file.size).sum();
    let part_bytes = request.part_bytes.max(1);
    let loaders = (left / SMALLEST_SHARE).clamp(1, request.parallelism.max(1) as u64);
    let mut parts_left = left.div_ceil(part_bytes).next_multiple_of(loaders);
    let (mut ends, mut bytes) = (Vec::new(), 0);
    for (index, file) in files.iter().enumerate() {
        if bytes > 0 && parts_left > 1 && bytes + file.size / 2 > left / parts_left {
            ends.push(index);
            (left, bytes) = (left - bytes, 0);
            parts_left = (parts_left - 1).max(left / part_bytes);
        }
        bytes += file.size;
    }
    ends.push(files.len());
    ends
}
