//! Looks at the table, and opens a stream in it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use deltatap_core::{
    Capabilities, Epoch, Error, ErrorKind, Layout, Mode, Reader, Result, Sink, StreamId, TargetState, Writer,
};
use deltatap_delta_log::{DeltaLog, Header};
use deltatap_lake::objects;

use crate::{
    config::Settings,
    held::DeltaReader,
    ledger::{Ledger, no_rows},
    maintain::Schedule,
    mend::mend,
    table::Table,
    target::Target,
    writer::DeltaWriter,
};

/// Each try that fails means that an older writer of the stream has just committed.
const OPEN_TRIES: usize = 20;

pub(crate) struct DeltaSink {
    settings: Arc<Settings>,
    schedule: Schedule,
    /// Each stream's last inspection, and the version that it saw. An idle stream asks every minute.
    inspected: Mutex<HashMap<StreamId, (Header, TargetState)>>,
}

impl DeltaSink {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), schedule: Schedule::default(), inspected: Mutex::default() }
    }
}

/// The table, or `None` if its folder is empty. Vacuum would delete any other files there.
pub(crate) async fn table_or_empty(log: &DeltaLog) -> Result<Option<Table>> {
    // In this order, the files of a table that is created meanwhile are not taken for strays.
    match (objects::find_visible(log.location(), |_| true).await?, Table::load(log).await?) {
        (Some(file), None) => Err(Error::config(format!("{} is not a Delta table, and holds {file}", log.location()))
            .help("choose an empty `path`, or the folder that holds `_delta_log`")),
        (_, table) => Ok(table),
    }
}

#[async_trait]
impl Sink for DeltaSink {
    fn target(&self) -> String {
        self.settings.log.location().to_string()
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Mirror, Mode::Append, Mode::Changes];
        Capabilities { modes, default_mode: Mode::Append, holds_position: true, ordered: false, batch_interval: None }
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        let table = table_or_empty(&self.settings.log).await?;
        Ok(Target::plan(&self.settings, table.as_ref().map(Table::header), layout)?.steps)
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        let log = &self.settings.log;
        let last = self.inspected.lock().expect("no panic holds the lock").get(stream).cloned();
        if let Some((header, state)) = last
            && log.try_latest_version().await? == Some(header.version)
            && log.still_holds(&header).await?
        {
            return Ok(state);
        }
        let (ledger, state) = Ledger::read(log, stream, Epoch::default()).await?;
        if let Some(table) = ledger.table {
            let seen = (table.header().clone(), state.clone());
            self.inspected.lock().expect("no panic holds the lock").insert(stream.clone(), seen);
        }
        Ok(state)
    }

    async fn read(&self, stream: &StreamId) -> Result<Option<Box<dyn Reader>>> {
        let (ledger, state) = Ledger::read(&self.settings.log, stream, Epoch::default()).await?;
        Ok(Some(Box::new(DeltaReader { ledger, state })))
    }

    async fn count_rows(&self) -> Result<Option<u64>> {
        let table = Table::load(&self.settings.log).await?;
        Ok(table.and_then(|table| table.snapshot.files().map(|file| file.live_rows()).sum()))
    }

    /// A new stream stores its epoch only in `prepare`, so that a table which cannot take its rows is left untouched.
    /// That commit fails if another writer of the stream came first.
    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        for _ in 0..OPEN_TRIES {
            let (mut ledger, state) = Ledger::read(&self.settings.log, stream, epoch).await?;
            if state.epoch > epoch {
                return Err(Error::replaced());
            }
            if ledger.is_recorded() {
                match ledger.commit(no_rows(), state.position.clone(), |_| Ok(())).await {
                    Err(error) if error.kind() == ErrorKind::Transient && ledger.was_overtaken() => continue,
                    outcome => outcome?,
                }
                mend(ledger.table()?).await?;
            }
            return Ok((Box::new(DeltaWriter::new(self.settings.clone(), ledger)), TargetState { epoch, ..state }));
        }
        Err(Error::transient(format!("another process keeps committing this stream to {}", self.target())))
    }

    async fn maintain(&self, now: bool) -> Result<Vec<String>> {
        self.schedule.maintain(&self.settings, now).await
    }
}
