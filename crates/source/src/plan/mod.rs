//! Decides what follows a cursor.
//!
//! Invariant: a cursor moves only over versions that the log has accounted for, in the history that it was made for.

mod changes;
mod lineage;
mod rechecks;
mod reloads;
mod replacement;
mod rereading;
mod snapshot;
mod start;
mod watermark;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use deltatap_core::{
    Cursor, Error, ErrorKind, Label, Plan, PlanRequest, Result, ScanFor, Source, SourceInfo, Start, Table, Timestamp,
    Version,
};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::WriterZone;
use tokio::time::Instant;

pub(crate) use self::{rechecks::Rechecks, watermark::Watermark};
use crate::{
    cursor::{TableCursor, head_at, head_version, last_version, versions_read},
    log::{Definition, Log},
};

#[derive(Clone)]
pub(crate) enum Follow {
    Changes,
    Snapshots,
    Watermark(Watermark),
}

impl Follow {
    fn reads_history(&self) -> bool {
        matches!(self, Self::Changes)
    }
}

pub(crate) struct Planner {
    pub kind: &'static str,
    pub table: Arc<str>,
    pub default_poll: Duration,
    pub follow: Follow,
    pub writer_zone: WriterZone,
    pub log: Box<dyn Log>,
    /// A share's client, which knows when its token expires.
    pub client: Option<deltatap_sharing::Client>,
    pub rechecks: Rechecks,
}

impl Planner {
    fn shape(&self, definition: &Definition) -> Result<TableSchema> {
        TableSchema::new(&definition.protocol, &definition.metadata, self.writer_zone)
    }

    fn blame(&self, version: Version, error: Error) -> Error {
        error.about(format_args!("{}, version {version}", self.table))
    }

    async fn plan_from(
        &self,
        place: &TableCursor,
        until: Option<&TableCursor>,
        request: PlanRequest<'_>,
    ) -> Result<Option<Plan>> {
        if let Some(progress) = &place.snapshot {
            return self.plan_snapshot(place, progress, until, request).await.map(Some);
        }
        // A batch of a view may end at the version that it began at.
        let end_of_replay = until.and_then(|until| until.version).filter(|end| Some(*end) > place.version);
        let last = end_of_replay.map_or_else(|| head_version(request.head), Ok)?;
        if place.version > Some(last) {
            return self.check_history(place).await.map(|()| None);
        }
        let has_moved = place.version < Some(last);
        if !has_moved && !self.rechecks.is_due(place) {
            return Ok(None);
        }
        let began = Instant::now();
        let planning = async {
            match &self.follow {
                Follow::Changes if has_moved => self.plan_changes(place, last, request).await.map(Some),
                Follow::Changes => Ok(None),
                Follow::Snapshots => self.plan_reload(place, request).await,
                Follow::Watermark(watermark) => self.plan_upserts(place, watermark, request).await,
            }
        };
        let checking = async { if place.trail.is_some() { self.check_history(place).await } else { Ok(()) } };
        // A history that has changed explains whatever else goes wrong, so it is reported first.
        let (checked, planned) = futures::join!(checking, planning);
        let plan = checked.and(planned)?;
        if plan.is_none() {
            self.rechecks.found(place, began);
        }
        Ok(plan)
    }

    /// Says so if a version is missing because the table was made again.
    async fn explain(&self, place: &TableCursor, error: Error) -> Result<Error> {
        if matches!(error.kind(), ErrorKind::HistoryLost | ErrorKind::Config) {
            let (_, now) = self.log.definition(None).await?;
            if !self.is_in_table(place, &now.metadata.id).await? {
                return Ok(self.made_again(place, &now.metadata.id));
            }
        }
        Ok(error)
    }
}

#[async_trait]
impl Source for Planner {
    fn info(&self) -> SourceInfo {
        SourceInfo {
            kind: self.kind,
            table: self.table.to_string(),
            default_poll: self.default_poll,
            has_history: self.follow.reads_history(),
            expires: self.client.as_ref().and_then(|client| client.profile().expires_at()).map(Timestamp),
        }
    }

    async fn head(&self) -> Result<Cursor> {
        self.rechecks.count_poll();
        self.log.head().await.map(head_at)
    }

    async fn describe(&self) -> Result<Table> {
        let (version, definition) = self.log.definition(None).await?;
        let shape = self.shape(&definition).map_err(|error| self.blame(version, error))?;
        if let Follow::Watermark(watermark) = &self.follow {
            watermark.column_in(&shape)?;
        }
        Ok(Table { id: definition.metadata.id.clone(), head: head_at(version), schema: shape.arrow })
    }

    async fn begin(&self, start: Start, now: &Table) -> Result<Cursor> {
        Ok(Cursor::encode(&self.first_place(start, now).await?))
    }

    async fn plan(&self, request: PlanRequest<'_>) -> Result<Option<Plan>> {
        let began = Instant::now();
        let place: TableCursor = request.after.decode()?;
        let until = request.until.map(Cursor::decode::<TableCursor>).transpose()?;
        if let Some(until) = until.as_ref().filter(|until| until.trail.is_some()) {
            self.check_history(until).await?;
        }
        let mut planned = match self.plan_from(&place, until.as_ref(), request).await {
            Ok(planned) => planned,
            Err(error) => return Err(self.explain(&place, error).await?),
        };
        let Some(part) = planned.as_mut().and_then(|plan| plan.parts.last_mut()) else { return Ok(None) };
        let mut end: TableCursor = part.cursor.decode()?;
        if let Some((until, stored)) = until.zip(request.until)
            && end.is_level_with(&until)
        {
            // A batch's id is made from its cursor, which an earlier run or release may have filled in differently.
            part.cursor = stored.clone();
            end = until;
        }
        self.rechecks.found(&end, began);
        Ok(planned)
    }

    async fn is_same_table(&self, cursor: &Cursor, id: &str) -> Result<bool> {
        self.is_in_table(&cursor.decode()?, id).await
    }

    async fn confirm(&self, cursor: &Cursor) -> Result<()> {
        let began = Instant::now();
        let place: TableCursor = cursor.decode()?;
        self.check_history(&place).await?;
        if self.follow.reads_history() {
            self.rechecks.found(&place, began);
        }
        Ok(())
    }

    async fn reads_differently(&self, cursor: &Cursor, scan_for: ScanFor<'_>) -> Result<bool> {
        self.would_read_differently(&cursor.decode()?, scan_for).await
    }

    async fn renew(&self, cursor: &Cursor) -> Result<Cursor> {
        Ok(self.renewed(cursor.decode()?).await.map_or_else(|| cursor.clone(), |place| Cursor::encode(&place)))
    }

    async fn rehearse(&self, now: &Table) -> Result<()> {
        if self.follow.reads_history() { self.log.try_changes(head_version(&now.head)?).await } else { Ok(()) }
    }

    fn behind(&self, cursor: Option<&Cursor>, other: &Cursor) -> Result<u64> {
        let read = cursor.map_or(Ok(0), versions_read)?;
        Ok(versions_read(other)?.saturating_sub(read))
    }

    fn split(&self, after: &Cursor, end: &Cursor) -> Result<Option<Cursor>> {
        let first = versions_read(after)?;
        let Some(Version(last)) = last_version(end)? else { return Ok(None) };
        // Without history only the latest version can be read, however many came before it.
        let can_be_cut = self.follow.reads_history() && first < last;
        Ok(can_be_cut.then(|| head_at(Version(first.midpoint(last)))))
    }

    fn label(&self, cursor: &Cursor) -> Result<Option<Label>> {
        Ok(last_version(cursor)?.map(Label::Version))
    }
}
