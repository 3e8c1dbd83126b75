//! Reads the current rows of any [`Source`], for `deltatap read`.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Contents, Label, Plan, PlanRequest, Scan, ScanFor, Source, Start};
use crate::{ChangeType, Cursor, Error, Result, Rows, change::Changes};

/// Parts are streamed one after another, so their size does not affect memory.
const PART_BYTES: u64 = 64 << 20;

/// A table's rows at one moment.
pub struct SnapshotRows {
    /// That moment, as [`Source::label`] names it.
    pub version: Option<Label>,
    /// The whole table's schema, as it was given to `scan_for`.
    pub schema: SchemaRef,
    /// Inserts, as [change rows](crate::change) of the scan's columns.
    pub rows: Rows,
}

/// Reads what a new stream would get from [`Start::Snapshot`].
///
/// A table answers with one plan that holds all of its rows. A log of messages answers with changes instead, and its
/// rows are then all the inserts up to the head.
pub(super) async fn current_rows(source: Arc<dyn Source>, scan_for: ScanFor<'_>) -> Result<SnapshotRows> {
    let now = source.describe().await?;
    let start = source.begin(Start::Snapshot, &now).await?;
    let schema = match source.plan(request(&start, &now.head, scan_for)).await? {
        Some(plan) if plan.contents != Contents::Changes => {
            let version = source.label(end_of(&plan).unwrap_or(&now.head))?;
            return Ok(SnapshotRows { version, schema: plan.schema.clone(), rows: rows_of(plan) });
        }
        Some(plan) => plan.schema,
        None => now.schema,
    };
    let version = source.label(&now.head)?;
    let log = Arc::new(InsertLog { source, head: now.head, scan: scan_for(&schema)?, schema: schema.clone() });
    let plans = stream::try_unfold(start, move |cursor| log.clone().next_plan(cursor));
    Ok(SnapshotRows { version, schema, rows: plans.try_flatten().boxed() })
}

/// A source that has no snapshot, and is read from its beginning up to `head`.
struct InsertLog {
    source: Arc<dyn Source>,
    head: Cursor,
    schema: SchemaRef,
    scan: Scan,
}

impl InsertLog {
    /// The rows of the plan that follows `cursor`, and the cursor at its end.
    async fn next_plan(self: Arc<Self>, cursor: Cursor) -> Result<Option<(Rows, Cursor)>> {
        let scan_for = |schema: &SchemaRef| match *schema == self.schema {
            true => Ok(self.scan.clone()),
            false => Err(self.unreadable("its columns have changed")),
        };
        let Some(plan) = self.source.plan(request(&cursor, &self.head, &scan_for)).await? else { return Ok(None) };
        if plan.contents != Contents::Changes {
            return Err(self.unreadable("its rows were replaced"));
        }
        let Some(end) = end_of(&plan).cloned() else { return Ok(None) };
        Ok(Some((rows_of(plan).map(move |batch| self.only_inserts(batch?)).boxed(), end)))
    }

    /// Fails on an update or a delete, since printing those would show rows that the table no longer has.
    fn only_inserts(&self, batch: RecordBatch) -> Result<RecordBatch> {
        match Changes::of(&batch).types()?.iter().all(|change| *change == ChangeType::Insert) {
            true => Ok(batch),
            false => Err(self.unreadable("some of its rows were updated or deleted")),
        }
    }

    fn unreadable(&self, reason: &str) -> Error {
        Error::failed(format!("{} has no snapshot to read, and {reason}", self.source.info().table))
            .help("use `deltatap changes`")
    }
}

fn request<'a>(after: &'a Cursor, head: &'a Cursor, scan_for: ScanFor<'a>) -> PlanRequest<'a> {
    PlanRequest { after, head, until: None, scan_for, part_bytes: PART_BYTES, parallelism: 1 }
}

fn end_of(plan: &Plan) -> Option<&Cursor> {
    plan.parts.last().map(|part| &part.cursor)
}

fn rows_of(plan: Plan) -> Rows {
    stream::iter(plan.parts).flat_map(|part| part.rows).boxed()
}
