//! One table as a sink.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Capabilities, Epoch, Layout, Mode, Reader, Result, Sink, StreamId, TargetState, Writer};

use crate::{
    check,
    config::ColumnCase,
    connect::{Pool, Transaction},
    footprint::{self, Recount},
    foreign_keys::Wait,
    names::TableName,
    progress::Claim,
    reader::PostgresReader,
    state::{self, Found},
    writer::PostgresWriter,
};

pub(crate) struct Settings {
    pub(crate) table: TableName,
    pub(crate) progress_table: TableName,
    pub(crate) index: Vec<Vec<String>>,
    pub(crate) column_case: ColumnCase,
}

/// What a sink remembers from one writer to the next. None of it is needed to be right.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) recount: Recount,
    pub(crate) wait: Wait,
}

pub(crate) struct PostgresSink {
    pub(crate) pool: Arc<Pool>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) memory: Arc<Memory>,
}

impl PostgresSink {
    async fn begin_reading(&self) -> Result<Transaction> {
        self.pool.lease(1).await.begin_reading().await
    }

    async fn look(&self, stream: &StreamId) -> Result<TargetState> {
        let transaction = self.begin_reading().await?;
        let mut found = state::read(&transaction, &self.settings, stream).await?;
        found.look_for_damage(&transaction, &self.settings.table, &self.memory.recount).await?;
        transaction.commit().await?;
        Ok(found.state)
    }
}

#[async_trait]
impl Sink for PostgresSink {
    fn target(&self) -> String {
        format!("{} at {}", self.settings.table.plain(), self.pool.address())
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Mirror, Mode::Append, Mode::Changes, Mode::Rollup];
        Capabilities { modes, default_mode: Mode::Append, holds_position: true, ordered: false, batch_interval: None }
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        let transaction = self.begin_reading().await?;
        let statements = check::plan(&transaction, &self.settings, layout)
            .await
            .map_err(|error| error.about(self.settings.table.plain()))?;
        transaction.commit().await?;
        Ok(statements)
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        let state = self.look(stream).await?;
        // A table looks empty to a transaction that began just before a column of it was widened.
        if state.damage.is_some() { self.look(stream).await } else { Ok(state) }
    }

    async fn count_rows(&self) -> Result<Option<u64>> {
        let transaction = self.begin_reading().await?;
        let count = footprint::count_rows(&transaction, &self.settings.table).await?;
        transaction.commit().await.map(|()| Some(count as u64))
    }

    async fn read(&self, stream: &StreamId) -> Result<Option<Box<dyn Reader>>> {
        let transaction = self.begin_reading().await?;
        // Damage is not looked for, because comparing the rows says more about it.
        let Found { state, .. } = state::read(&transaction, &self.settings, stream).await?;
        Ok(Some(Box::new(PostgresReader { transaction, settings: self.settings.clone(), state })))
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let Settings { table, progress_table, .. } = &*self.settings;
        let claim = Claim::new(progress_table.clone(), stream.clone(), epoch);
        let (lease, name) = (self.pool.lease(1).await, claim.connection_name());
        claim.evict_earlier(lease.begin(&name).await?).await?;
        let transaction = lease.begin(&name).await?;
        claim.take(&transaction).await?;
        let mut found = state::read(&transaction, &self.settings, stream).await?;
        found.look_for_damage(&transaction, table, &self.memory.recount).await?;
        if let Some(notes) = found.with_first_footprint(&transaction, table).await? {
            claim.revise(&transaction, &notes).await?;
        }
        transaction.commit().await?;
        Ok((Box::new(PostgresWriter::new(self, claim, found.oid())), found.state))
    }
}
