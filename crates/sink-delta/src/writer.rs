//! Stages one stream's batches and commits them.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{
    Advance, Error, ErrorKind, Layout, MicroBatch, PlainFile, Result, Rows, Staged, Version, Write, Writer,
    WriterLimits,
};
use deltatap_delta_log::{Action, Snapshot};
use deltatap_lake::{DataFile, FileSpec, Staging, conform};
use futures::StreamExt;
use serde_json::json;
use tokio::sync::Mutex;

use crate::{
    config::Settings,
    files::{self, CHANGE_FOLDER},
    ledger::{Ledger, no_rows},
    maintain::LONGEST_STAGING,
    mend::mend,
    merge::Merge,
    now,
    sink::table_or_empty,
    table::{Change, Table},
    target::Target,
    unique::check_unique,
};

pub(crate) struct DeltaWriter {
    settings: Arc<Settings>,
    ledger: Arc<Mutex<Ledger>>,
    id: i64,
    target: Option<Arc<Target>>,
}

struct StagedChange {
    ledger: Arc<Mutex<Ledger>>,
    target: Arc<Target>,
    change: Change,
    began: i64,
    /// The version whose rows the change depends on. An append depends on none.
    read: Option<Version>,
    ends_load: bool,
}

impl DeltaWriter {
    pub(crate) fn new(settings: Arc<Settings>, ledger: Ledger) -> Self {
        Self { settings, id: ledger.writer(), ledger: Arc::new(Mutex::new(ledger)), target: None }
    }

    fn target(&self) -> Result<&Arc<Target>> {
        self.target.as_ref().ok_or_else(|| Error::failed("a batch was staged before the sink was prepared"))
    }

    fn staging(&self, spec: &Arc<FileSpec>, folder: &'static str) -> Staging {
        files::staging(self.settings.log.location(), spec, folder, Some(self.id))
    }

    async fn newest(&self) -> Result<Arc<Snapshot>> {
        let mut ledger = self.ledger.lock().await;
        let table = ledger.table()?;
        table.catch_up().await?;
        check_unaltered(table, self.target()?).map(|()| table.snapshot.clone())
    }

    /// A change that adds `rows`.
    async fn write(&self, rows: Rows, mode: &str) -> Result<Change> {
        let target = self.target()?.clone();
        let staging = self.staging(&target.files, "");
        let checked = rows.map(move |rows| {
            let rows = conform(&rows?, target.schema())?;
            target.rules.check(&rows).map(|()| rows)
        });
        let written = staging.write(checked.boxed()).await?;
        self.adding(staging, written, mode)
    }

    fn adding(&self, staging: Staging, written: Vec<DataFile>, mode: &str) -> Result<Change> {
        let spec = &self.target()?.files;
        let adds = written.into_iter().map(|file| Action::Add(files::add(spec, file))).collect();
        let mut change = Change::new("WRITE", json!({"mode": mode}), adds);
        change.info["isBlindAppend"] = (mode == "Append").into();
        Ok(Change { stagings: vec![staging], ..change })
    }

    fn staged(&self, change: Change, began: i64, read: Option<Version>, ends_load: bool) -> Result<Box<dyn Staged>> {
        let (ledger, target) = (self.ledger.clone(), self.target()?.clone());
        Ok(Box::new(StagedChange { ledger, target, change, began, read, ends_load }))
    }
}

#[async_trait]
impl Writer for DeltaWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        match &mut ledger.table {
            Some(table) => table.catch_up().await?,
            none => *none = table_or_empty(&self.settings.log).await?,
        }
        if ledger.table.is_none() {
            ledger
                .create(Change::new("CREATE TABLE", json!({}), Target::plan(&self.settings, None, layout)?.actions))
                .await?;
        }
        let before = ledger.table()?.header().clone();
        let target = Target::plan(&self.settings, Some(&before), layout)?;
        if !target.actions.is_empty() || !ledger.is_recorded() {
            let unaltered = |table: &Table| match table.header() {
                now if now.protocol == before.protocol && now.metadata == before.metadata => Ok(()),
                _ => Err(table.conflict(ALTERED)),
            };
            let position = ledger.position().cloned();
            ledger.commit(Change { actions: target.actions.clone(), ..no_rows() }, position, unaltered).await?;
            mend(ledger.table()?).await?;
        }
        self.target = Some(Arc::new(target));
        Ok(())
    }

    /// Each part makes a file in every partition, so more parts would mean smaller files.
    fn limits(&self) -> WriterLimits {
        let parallelism = if self.settings.partition_by.is_empty() { 2 } else { 1 };
        WriterLimits { parallelism, ..WriterLimits::default() }
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        let (began, target) = (now(), self.target()?);
        let (change, read) = match batch.write {
            Write::Append | Write::Load { .. } => (self.write(batch.rows, "Append").await?, None),
            // A change feed takes the removed files for deletes and the added ones for inserts.
            Write::Replace => {
                let (mut change, snapshot) = (self.write(batch.rows, "Overwrite").await?, self.newest().await?);
                change.actions.extend(snapshot.files().map(|file| Action::Remove(files::remove(file))));
                (change, Some(snapshot.header.version))
            }
            Write::Merge => {
                let snapshot = self.newest().await?;
                let merge = Merge {
                    root: self.settings.log.location().clone(),
                    target: target.clone(),
                    data: self.staging(&target.files, ""),
                    feed: target.change_files.as_ref().map(|spec| self.staging(spec, CHANGE_FOLDER)),
                };
                let version = snapshot.header.version;
                match merge.run(&snapshot, batch.rows).await {
                    // The files that it read may have been compacted and vacuumed since.
                    Err(error)
                        if error.kind() == ErrorKind::Failed && self.newest().await?.header.version > version =>
                    {
                        return Err(Error::transient("the table changed during a merge").caused_by(error));
                    }
                    outcome => (outcome?, Some(version)),
                }
            }
        };
        self.staged(change, began, read, batch.write == Write::Load { last: true })
    }

    async fn stage_files(&self, write: Write, files: &[Arc<dyn PlainFile>]) -> Result<Option<Box<dyn Staged>>> {
        let (began, target) = (now(), self.target()?);
        if !target.takes_copies {
            return Ok(None);
        }
        let staging = self.staging(&target.files, "");
        let Some(copied) = staging.copy(files).await? else { return Ok(None) };
        self.staged(self.adding(staging, copied, "Append")?, began, None, write == Write::Load { last: true }).map(Some)
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        check_sequence(&ledger, &advance)?;
        ledger.commit(no_rows(), Some(advance.to), |_| Ok(())).await
    }
}

#[async_trait]
impl Staged for StagedChange {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        let Self { ledger, target, change, began, read, ends_load } = *self;
        let mut ledger = ledger.lock().await;
        check_sequence(&ledger, &advance)?;
        if ends_load {
            let table = ledger.table()?;
            table.catch_up().await?;
            let added = change.actions.iter().filter_map(|action| match action {
                Action::Add(file) => Some(file),
                _ => None,
            });
            let files = table.snapshot.files().chain(added).cloned().collect();
            check_unique(table.root(), &target, files).await?;
        }
        let allowed = |table: &Table| {
            if read.is_some() && table.rows_changed > read {
                return Err(table.conflict("changed rows"));
            }
            if now() - began > LONGEST_STAGING {
                return Err(Error::transient("the batch was staged so long ago that a vacuum may have deleted it"));
            }
            check_unaltered(table, &target)
        };
        ledger.commit(change, Some(advance.to), allowed).await
    }
}

const ALTERED: &str = "changed the schema or properties";

fn check_unaltered(table: &Table, target: &Target) -> Result<()> {
    let header = table.header();
    if *header.protocol == target.protocol && *header.metadata == target.metadata {
        Ok(())
    } else {
        Err(table.conflict(ALTERED))
    }
}

fn check_sequence(ledger: &Ledger, advance: &Advance) -> Result<()> {
    if ledger.position().map_or(0, |position| position.sequence) != advance.from {
        return Err(Error::transient("the stream's progress in the table is not what it was"));
    }
    Ok(())
}
