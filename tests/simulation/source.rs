//! The history as a source. It cuts and shuffles rows differently each time, as far as the contract allows.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use deltatap_core::{
    Contents, Cursor, Error, Label, Part, Plan, PlanRequest, Result, Source, SourceInfo, Start, Table, Version,
    change::CHANGE_COLUMNS,
};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{
    history::{Change, to_batch},
    process::Process,
};

/// A cursor. It says where its stream began too, so that it alone tells what a target must hold.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TableCursor {
    /// Whether the stream began with the snapshot of the version before `first`.
    pub(crate) has_snapshot: bool,
    /// The rows read, while that snapshot is unfinished.
    pub(crate) loaded: Option<usize>,
    /// The changes of `first..next` have been read.
    pub(crate) first: u64,
    pub(crate) next: u64,
    /// How many resets there had been when the stream began.
    pub(crate) resets: u64,
}

impl TableCursor {
    pub(crate) fn of(cursor: &Cursor) -> Self {
        cursor.decode().unwrap()
    }
}

impl Process {
    fn still_has(&self, version: u64) -> Result<()> {
        if version < self.world.state().oldest { Err(Error::history_lost("vacuumed")) } else { Ok(()) }
    }

    /// One row counts as one byte.
    fn part(&self, schema: &SchemaRef, first: u64, end: TableCursor, changes: Vec<Change>) -> Part {
        let chunks: Vec<_> = changes.chunks(self.draw(|random| random.usize(1..6))).map(<[_]>::to_vec).collect();
        let (process, schema) = (self.clone(), schema.clone());
        let rows = stream::iter(chunks).then(move |chunk| {
            let (process, schema) = (process.clone(), schema.clone());
            async move {
                process.step("read").await?;
                process.still_has(chunk[0].version).map(|()| to_batch(&schema, &chunk))
            }
        });
        Part {
            cursor: Cursor::encode(&end),
            span: (Version(first)..=Version(end.next - 1)).into(),
            bytes: changes.len() as u64,
            row_count: None,
            rows: rows.boxed(),
            plain_files: Vec::new(),
        }
    }

    fn plan_snapshot(&self, place: TableCursor, mut done: usize, request: &PlanRequest<'_>) -> Plan {
        let version = place.first - 1;
        let (schema, rows) = (self.world.history.schema(version), self.world.history.snapshot(version));
        let mut parts = Vec::new();
        loop {
            let end = match request.until {
                Some(until) => TableCursor::of(until).loaded.unwrap_or(rows.len()),
                None => rows.len().min(done + request.part_bytes as usize),
            };
            let loaded = (end < rows.len()).then_some(end);
            parts.push(self.part(&schema, version, TableCursor { loaded, ..place }, rows[done..end].to_vec()));
            done = end;
            if loaded.is_none() || request.until.is_some() {
                return Plan { schema, contents: Contents::Snapshot, parts, rewrites: Vec::new() };
            }
        }
    }

    fn plan_changes(&self, place: TableCursor, last: u64, request: &PlanRequest<'_>) -> Plan {
        let history = &self.world.history;
        let last = if place.next < history.widened_at { last.min(history.widened_at - 1) } else { last };
        let schema = history.schema(place.next);
        let (mut parts, mut first, mut rows) = (Vec::new(), place.next, Vec::new());
        for version in place.next..=last {
            let mut changes = history.changes[version as usize].clone();
            self.draw(|random| random.shuffle(&mut changes));
            rows.append(&mut changes);
            if version == last || (request.until.is_none() && rows.len() as u64 >= request.part_bytes) {
                parts.push(self.part(
                    &schema,
                    first,
                    TableCursor { next: version + 1, ..place },
                    std::mem::take(&mut rows),
                ));
                first = version + 1;
            }
        }
        Plan { schema, contents: Contents::Changes, parts, rewrites: Vec::new() }
    }
}

#[async_trait]
impl Source for Process {
    fn info(&self) -> SourceInfo {
        let default_poll = Duration::from_secs(1);
        SourceInfo { kind: "simulated", table: "table".into(), default_poll, has_history: true, expires: None }
    }

    async fn head(&self) -> Result<Cursor> {
        self.step("poll").await.map(|()| head_at(self.world.state().head))
    }

    async fn describe(&self) -> Result<Table> {
        self.step("describe").await?;
        let head = self.world.state().head;
        Ok(Table { id: "table".into(), head: head_at(head), schema: self.world.history.schema(head) })
    }

    async fn begin(&self, start: Start, now: &Table) -> Result<Cursor> {
        self.step("begin").await?;
        let first = if let Start::Version(first) = start { first } else { TableCursor::of(&now.head).next };
        let (has_snapshot, resets) = (start == Start::Snapshot, self.world.state().server.target.resets);
        Ok(Cursor::encode(&TableCursor { has_snapshot, loaded: has_snapshot.then_some(0), first, next: first, resets }))
    }

    async fn plan(&self, request: PlanRequest<'_>) -> Result<Option<Plan>> {
        let place = TableCursor::of(request.after);
        let end = TableCursor::of(request.until.unwrap_or(request.head)).next;
        if place.loaded.is_none() && place.next >= end {
            return Ok(None);
        }
        self.step("plan").await?;
        self.still_has(if place.loaded.is_some() { place.first - 1 } else { place.next })?;
        let plan = match place.loaded {
            Some(done) => self.plan_snapshot(place, done, &request),
            None => self.plan_changes(place, end - 1, &request),
        };
        let (scan, width) = ((request.scan_for)(&plan.schema)?, plan.schema.fields().len());
        let projected = |part: Part| {
            let columns: Vec<_> = scan.columns.iter().copied().chain(width..width + CHANGE_COLUMNS.len()).collect();
            Part { rows: part.rows.map(move |rows| Ok(rows?.project(&columns)?)).boxed(), ..part }
        };
        Ok(Some(Plan { parts: plan.parts.into_iter().map(projected).collect(), ..plan }))
    }

    fn behind(&self, cursor: Option<&Cursor>, other: &Cursor) -> Result<u64> {
        Ok(versions_read(other).saturating_sub(cursor.map_or(0, versions_read)))
    }

    fn split(&self, after: &Cursor, end: &Cursor) -> Result<Option<Cursor>> {
        let first = versions_read(after);
        let last = versions_read(end) - 1;
        Ok((first < last).then(|| head_at(first.midpoint(last))))
    }

    fn label(&self, cursor: &Cursor) -> Result<Option<Label>> {
        Ok(versions_read(cursor).checked_sub(1).map(|last| Label::Version(Version(last))))
    }
}

fn head_at(version: u64) -> Cursor {
    Cursor::encode(&TableCursor { has_snapshot: false, loaded: None, first: 0, next: version + 1, resets: 0 })
}

fn versions_read(cursor: &Cursor) -> u64 {
    let cursor = TableCursor::of(cursor);
    if cursor.loaded.is_some() { 0 } else { cursor.next }
}
