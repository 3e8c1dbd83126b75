//! Plans the changes of whole versions.

use std::{collections::HashMap, sync::Arc};

use deltatap_core::{ChangeType, Contents, Cursor, Exempt, Part, Plan, PlanRequest, Result, Rows, Scan, Version};
use futures::{StreamExt, stream};

use super::Planner;
use crate::{
    cursor::{Columns, TableCursor},
    log::{Commit, DataFile, FileKind},
    prune::file_may_match,
    read::{FileRead, Projection, difference, plain_files, read},
    trail::Trail,
};

/// Bound the memory of a plan, however small its files are.
const MOST_FILES: usize = 20_000;
const MOST_VERSIONS: usize = 10_000;
/// Small commits share one sort, so that their files are fetched together.
const SHARED_SORT_BYTES: u64 = 8 << 20;

/// What to read for one version.
struct Step {
    version: Version,
    reads: Vec<FileRead>,
    bytes: u64,
    /// Whether the reads may include rows that did not change.
    inexact: bool,
    /// Whether an update may come as a delete and an insert.
    rewrites: bool,
    /// Whether the scan wants this version's rows even where its predicate is false.
    is_exempt: bool,
    not_before: Option<i64>,
    trail: Trail,
    /// How to read the removed files, if the commit replaces the table and stores its columns under new names.
    former: Option<Arc<Projection>>,
}

/// Versions, or a part of one, that are read as one stream.
struct Run {
    /// Whether rows that were both removed and added are to be left out.
    is_difference: bool,
    bytes: u64,
    reads: Vec<FileRead>,
}

impl Planner {
    pub(super) async fn plan_changes(
        &self,
        place: &TableCursor,
        last: Version,
        request: PlanRequest<'_>,
    ) -> Result<Plan> {
        let first = Version(place.version.map_or(0, |version| version.0 + 1));
        let part_bytes = if request.until.is_some() { u64::MAX } else { request.part_bytes };
        let mut commits = self.log.commits(first, last).await?;
        // A table may be declared before it has columns.
        let opening = commits.iter().find(|commit| !commit.definition.metadata.schema_string.is_empty());
        let opening = opening.unwrap_or(&commits[0]);
        let (version, mut definition) = (opening.version, opening.definition.clone());
        let table_id = definition.metadata.id.clone();
        let shape = Arc::new(self.shape(&definition).map_err(|error| self.blame(version, error))?);
        let former_shape = self.admit(place, opening, &shape, request.scan_for).await?;
        let scan = (request.scan_for)(&shape.arrow)?;
        let project = |shape| Projection::new(self.table.clone(), shape, scan.clone()).map(Arc::new);
        let mut projection = project(shape.clone())?;
        let mut former = former_shape.map(Arc::new).map(project).transpose()?;

        let mut steps: Vec<Step> = Vec::new();
        let (mut bytes, mut files) = (0, 0);
        'versions: loop {
            for commit in commits {
                if commit.version > version && commit.definition != definition {
                    let same_id = commit.definition.metadata.id == table_id;
                    if !same_id || !self.shape(&commit.definition).is_ok_and(|next| next == *shape) {
                        break 'versions;
                    }
                    definition = commit.definition.clone();
                }
                let not_before = steps.last().map_or(place.not_before, |step| step.not_before);
                let trail = steps.last().map(|step| &step.trail).or(place.trail.as_ref());
                let step = Step::new(commit, &projection, former.take(), not_before, trail);
                bytes += step.bytes;
                files += step.reads.len();
                steps.push(step);
            }
            let next = Version(first.0 + steps.len() as u64);
            let is_full = bytes >= part_bytes || files >= MOST_FILES || steps.len() >= MOST_VERSIONS;
            if next > last || (is_full && request.until.is_none()) {
                break;
            }
            commits = match self.log.commits(next, last).await {
                Ok(commits) => commits,
                // What came before is delivered first. The next plan meets the error again.
                Err(_) if request.until.is_none() => break,
                Err(error) => return Err(error),
            };
        }

        let columns = Columns::of(&shape, &projection.scan.columns);
        let base = TableCursor { table_id, columns, edition: place.edition, ..Default::default() };
        let rewrites = steps.iter().filter(|step| step.rewrites).map(|step| step.version).collect();
        if scan.predicate.is_some() && steps.iter().any(|step| step.is_exempt) {
            // The exempt versions' files were kept, and their rows must be too.
            let unfiltered = |projection: &Projection| projection.with(Scan { predicate: None, ..scan.clone() });
            projection = Arc::new(unfiltered(&projection)?);
            steps[0].former = steps[0].former.as_deref().map(unfiltered).transpose()?.map(Arc::new);
        }
        let parts = cut(steps, part_bytes).into_iter().map(|steps| part(steps, &base, &projection));
        Ok(Plan {
            schema: shape.arrow.clone(),
            contents: Contents::Changes,
            parts: parts.collect::<Result<_>>()?,
            rewrites,
        })
    }
}

impl Step {
    /// `not_before` and `trail` are those of the version before.
    fn new(
        commit: Commit,
        projection: &Projection,
        former: Option<Arc<Projection>>,
        not_before: Option<i64>,
        trail: Option<&Trail>,
    ) -> Self {
        let Commit { version, timestamp, mut files, from_feed, footprint, .. } = commit;
        let trail = Trail::advanced(trail, &footprint);
        let not_before = not_before.filter(|start| timestamp.is_none_or(|millis| millis.saturating_mul(1000) < *start));
        if not_before.is_some() && timestamp.is_some() {
            files.clear();
        }
        let has_cdc = files.iter().any(|file| file.kind == FileKind::Cdc);
        files.retain(|file| !has_cdc || file.kind == FileKind::Cdc);
        let inexact = !from_feed && !has_cdc;
        let has = |kind| files.iter().any(|file| file.kind == kind);
        let rewrites = inexact && has(FileKind::Add) && has(FileKind::Remove);
        let is_exempt = match projection.scan.exempt {
            Exempt::Nothing => false,
            Exempt::Rewrites => rewrites,
            Exempt::Changes => true,
        };
        let predicate = projection.scan.predicate.as_ref().filter(|_| !is_exempt);
        files.sort_by(|a, b| a.id.cmp(&b.id));
        let shape_of = |file: &DataFile| match &former {
            Some(former) if file.kind == FileKind::Remove => former.shape.clone(),
            _ => projection.shape.clone(),
        };
        let reads: Vec<_> = pair(files)
            .filter(|(file, ..)| file_may_match(file, &shape_of(file), predicate))
            .map(|(file, within, change)| {
                let within = within.and_then(|other| other.vector);
                FileRead { file, within, change, version, timestamp }
            })
            .collect();
        let bytes = reads.iter().map(|read| read.file.size.max(1)).sum();
        Self { version, reads, bytes, inexact, rewrites, is_exempt, not_before, trail, former }
    }

    fn needs_difference(&self) -> bool {
        let has = |change| self.reads.iter().any(|read| read.change == Some(change));
        self.inexact && has(ChangeType::Insert) && has(ChangeType::Delete)
    }
}

/// Each file to read, removes first. A file that is both removed and added comes with its counterpart, and only rows
/// that the counterpart's vector marks have changed.
fn pair(files: Vec<DataFile>) -> impl Iterator<Item = (DataFile, Option<DataFile>, Option<ChangeType>)> {
    let (removes, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.kind == FileKind::Remove);
    let removed: HashMap<_, _> = removes.iter().enumerate().map(|(index, file)| (file.id.clone(), index)).collect();
    let mut deletes: Vec<_> = removes.into_iter().map(|file| (file, None, Some(ChangeType::Delete))).collect();
    let mut inserts = Vec::new();
    for file in others {
        let counterpart = removed.get(&file.id).map(|&index| {
            let (remove, counterpart, _) = &mut deletes[index];
            remove.partition_values = remove.partition_values.take().or_else(|| file.partition_values.clone());
            *counterpart = Some(file.clone());
            remove.clone()
        });
        let change = (file.kind == FileKind::Add).then_some(ChangeType::Insert);
        inserts.push((file, counterpart, change));
    }
    deletes.into_iter().chain(inserts).filter(|(_, other, _)| other.as_ref().is_none_or(|other| other.vector.is_some()))
}

fn cut(steps: Vec<Step>, part_bytes: u64) -> Vec<Vec<Step>> {
    let (mut parts, mut bytes) = (Vec::<Vec<Step>>::new(), 0);
    for step in steps {
        let fits = bytes == 0 || step.bytes == 0 || bytes + step.bytes <= part_bytes;
        bytes = step.bytes + if fits { bytes } else { 0 };
        match parts.last_mut().filter(|_| fits) {
            Some(part) => part.push(step),
            None => parts.push(vec![step]),
        }
    }
    parts
}

fn part(steps: Vec<Step>, base: &TableCursor, projection: &Arc<Projection>) -> Result<Part> {
    let (first, last) = (steps[0].version, &steps[steps.len() - 1]);
    let trail = Some(last.trail.clone());
    let end = TableCursor { version: Some(last.version), not_before: last.not_before, trail, ..base.clone() };
    let span = (first..=last.version).into();
    let bytes = steps.iter().map(|step| step.bytes).sum();
    let reads = || steps.iter().flat_map(|step| &step.reads);
    let row_count = projection.row_count(reads().map(|read| read.file.live_rows().filter(|_| read.within.is_none())));
    let plain_files = plain_files(reads(), projection);
    let rows = stream::iter(streams(steps, projection)?).flatten().boxed();
    Ok(Part { cursor: Cursor::encode(&end), span, bytes, row_count, rows, plain_files })
}

/// The rows of `steps`, in as few streams as may be.
fn streams(mut steps: Vec<Step>, projection: &Arc<Projection>) -> Result<Vec<Rows>> {
    let mut streams = Vec::new();
    // A commit that replaces the table opens its plan, and its deletes come first.
    if let Some(former) = steps[0].former.take() {
        let deletes = steps[0].reads.extract_if(.., |read| read.change == Some(ChangeType::Delete));
        streams.push(read(deletes.collect(), former));
    }
    let mut runs: Vec<Run> = Vec::new();
    for mut step in steps.into_iter().filter(|step| !step.reads.is_empty()) {
        let is_difference = step.needs_difference();
        let may_join = |run: &&mut Run| match run.is_difference {
            true => step.inexact && run.bytes + step.bytes <= SHARED_SORT_BYTES,
            false => !is_difference,
        };
        match runs.last_mut().filter(may_join) {
            Some(run) => {
                run.bytes += step.bytes;
                run.reads.append(&mut step.reads);
            }
            None => runs.push(Run { is_difference, bytes: step.bytes, reads: step.reads }),
        }
    }
    for Run { is_difference, reads, .. } in runs {
        streams.push(if is_difference { difference(reads, projection)? } else { read(reads, projection.clone()) });
    }
    Ok(streams)
}
