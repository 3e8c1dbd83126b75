//! Writes one stream. A staged batch is an open transaction, and its commit adds the progress row.

use std::{
    mem,
    sync::{self, Arc, MutexGuard, Weak},
};

use async_trait::async_trait;
use deltatap_core::{Advance, Error, ErrorKind, Layout, MicroBatch, Mode, Result, Staged, Write, Writer, WriterLimits};
use tokio::sync::Mutex;

use crate::{
    connect::{Lease, Pool, Transaction},
    copy::copy_all,
    ddl,
    error::breaks_foreign_key,
    fit::{self, Fitted},
    footprint::{self, RowCount},
    foreign_keys, merge,
    notes::Notes,
    own_key::OwnKey,
    progress::{Belongs, Claim},
    rollup,
    sink::{Memory, PostgresSink, Settings},
    target::Target,
};

/// One server process cannot take in rows as fast as they are read.
const PARALLEL_PARTS: usize = 2;

pub(crate) struct PostgresWriter {
    pool: Arc<Pool>,
    stream: Arc<Stream>,
    /// The table's id when it was last seen.
    oid: Option<u32>,
    target: Option<Target>,
    /// The connections of the parts that are staged now.
    parts: Mutex<Weak<Lease>>,
}

struct Stream {
    settings: Arc<Settings>,
    memory: Arc<Memory>,
    claim: Claim,
    known: sync::Mutex<Known>,
}

/// What the progress row says about the table, as of the last commit.
#[derive(Clone, Default)]
struct Known {
    notes: Notes,
    own_key: Option<OwnKey>,
}

struct StagedBatch {
    stream: Arc<Stream>,
    transaction: Transaction,
    oid: u32,
    files: Vec<u32>,
    rows: RowCount,
    /// Built at the commit, when no other part is staged.
    indexes: Vec<String>,
}

impl Stream {
    async fn begin(&self, lease: &Arc<Lease>) -> Result<Transaction> {
        lease.begin(&self.claim.connection_name()).await
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("no holder panics")
    }

    /// Looks for the reason behind an error. A takeover shows itself as a cut connection, or as a clash with the newer
    /// writer's rows. A broken foreign key may only mean that another stream is behind.
    async fn explain<T>(&self, lease: &Arc<Lease>, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Err(error) if error.kind() != ErrorKind::Replaced => error,
            settled => return settled,
        };
        let reason = async {
            let transaction = self.begin(lease).await?;
            let reason = if self.claim.is_replaced(&transaction).await? {
                Some(Error::replaced())
            } else if breaks_foreign_key(&error) {
                foreign_keys::reason_to_wait(&transaction, &self.settings, &self.memory.wait, &error).await?
            } else {
                None
            };
            transaction.commit().await.map(|()| reason)
        };
        Err(reason.await.ok().flatten().unwrap_or(error))
    }
}

impl PostgresWriter {
    pub(crate) fn new(sink: &PostgresSink, claim: Claim, oid: Option<u32>) -> Self {
        let stream =
            Stream { settings: sink.settings.clone(), memory: sink.memory.clone(), claim, known: Default::default() };
        Self { pool: sink.pool.clone(), stream: Arc::new(stream), oid, target: None, parts: Mutex::default() }
    }

    /// Shares the lease of the staged parts, if there is one, because waiting for another could deadlock.
    async fn lease(&self, is_part: bool) -> Arc<Lease> {
        let mut parts = self.parts.lock().await;
        if let Some(lease) = parts.upgrade() {
            return lease;
        }
        if !is_part {
            return self.pool.lease(1).await;
        }
        let lease = self.pool.lease(self.limits().parallelism).await;
        *parts = Arc::downgrade(&lease);
        lease
    }

    async fn fit_table(&self, lease: &Arc<Lease>, layout: &Layout) -> Result<Fitted> {
        let Stream { settings, memory, claim, .. } = &*self.stream;
        let transaction = self.stream.begin(lease).await?;
        let fitted = fit::fit_table(&transaction, settings, claim, &memory.recount, layout, self.oid).await?;
        transaction.commit().await.map(|()| fitted)
    }

    async fn write(&self, lease: &Arc<Lease>, batch: MicroBatch) -> Result<StagedBatch> {
        let target = self.target.as_ref().ok_or_else(|| Error::failed("a batch came before its layout"))?;
        let table = &target.design.table;
        let Notes { footprint, retired, .. } = self.stream.known().notes.clone();
        let transaction = self.stream.begin(lease).await?;
        let has_rows = async { Ok(footprint.is_none() || footprint::has_rows(&transaction, table).await?) };
        let (now, has_rows) = futures::try_join!(target.lock(&transaction), has_rows)?;
        if let Some(footprint) = &footprint {
            let recount = &self.stream.memory.recount;
            if let Some(damage) = footprint.lost_rows(&transaction, table, &now, has_rows, recount).await? {
                return Err(Error::damaged_target(&damage));
            }
        }
        let mut indexes = target.design.missing_indexes(Some(&now));
        let rows = match batch.write {
            write if target.design.is_rollup => {
                if write == Write::Replace {
                    transaction.run(&format!("DELETE FROM {table}")).await?;
                }
                ddl::build_now(&transaction, &mem::take(&mut indexes)).await?;
                let added = rollup::apply(&transaction, target, batch.rows).await?;
                if write == Write::Replace { RowCount::Replaced(added) } else { RowCount::Grew(added) }
            }
            Write::Append | Write::Load { .. } => {
                if batch.write != (Write::Load { last: true }) {
                    indexes.clear();
                }
                RowCount::Grew(copy_all(&transaction, &target.destination(), &target.encoders(), batch.rows).await?)
            }
            Write::Merge => {
                ddl::build_now(&transaction, &mem::take(&mut indexes)).await?;
                RowCount::Grew(merge::merge(&transaction, target, &now, batch.rows).await?)
            }
            Write::Replace => {
                let count = merge::replace(&transaction, target, &now, &mut indexes, batch.rows).await?;
                merge::empty_columns(&transaction, table, &now, &retired).await?;
                RowCount::Replaced(count)
            }
        };
        Ok(StagedBatch { stream: self.stream.clone(), transaction, oid: now.oid, files: now.files(), rows, indexes })
    }
}

#[async_trait]
impl Writer for PostgresWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        let lease = self.lease(false).await;
        let fitted =
            self.fit_table(&lease, layout).await.map_err(|error| error.about(self.stream.settings.table.plain()));
        let Fitted { target, notes, own_key } = self.stream.explain(&lease, fitted).await?;
        *self.stream.known() = Known { notes, own_key };
        self.oid = Some(target.relation.oid);
        self.target = Some(target);
        Ok(())
    }

    fn limits(&self) -> WriterLimits {
        // A part could wait for a row that a later one has locked, while that one waits for its turn to commit.
        let parts_may_clash = self.target.as_ref().is_none_or(|Target { relation, layout, .. }| {
            let is_merged = layout.mode == Mode::Rollup || !layout.order_by.is_empty();
            is_merged || relation.watched || relation.indexes.iter().any(|index| index.constrains)
        });
        let parallelism = if parts_may_clash { 1 } else { PARALLEL_PARTS.min(self.pool.size()) };
        WriterLimits { parallelism, ..WriterLimits::default() }
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        let lease = self.lease(matches!(batch.write, Write::Append | Write::Load { .. })).await;
        let staged = self.write(&lease, batch).await;
        Ok(Box::new(self.stream.explain(&lease, staged).await?))
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        let table = &self.stream.settings.table;
        let known = self.stream.known().clone();
        // Only a reset may adopt another table, or an idle stream would hide that its own was dropped.
        let target = match (&self.target, &advance.to.cursor) {
            (_, None) => Belongs::ToNamed(table),
            (Some(target), _) => Belongs::To(target.relation.oid, &known.notes, known.own_key.as_ref()),
            (None, _) => Belongs::AsBefore(table),
        };
        let lease = self.lease(false).await;
        let advanced = async {
            let transaction = self.stream.begin(&lease).await?;
            self.stream.claim.advance(&transaction, &advance, target).await?;
            transaction.commit().await
        };
        let advanced = advanced.await;
        self.stream.explain(&lease, advanced).await
    }
}

#[async_trait]
impl Staged for StagedBatch {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        let Self { stream, transaction, oid, files, rows, indexes } = *self;
        let lease = transaction.lease();
        let mut known = stream.known().clone();
        known.notes.add_commit(rows, files);
        let committed = async {
            let target = Belongs::To(oid, &known.notes, known.own_key.as_ref());
            stream.claim.advance(&transaction, &advance, target).await?;
            if let RowCount::Replaced(_) = rows {
                stream.claim.forget_others_columns(&transaction, oid).await?;
            }
            ddl::build_now(&transaction, &indexes).await?;
            transaction.commit().await
        };
        let committed = committed.await;
        stream.explain(&lease, committed).await?;
        *stream.known() = known;
        stream.memory.wait.end();
        Ok(())
    }
}
