//! Writes one stream. A staged batch is an open transaction, and its commit adds the progress row.

use std::{
    mem,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use deltatap_core::{Advance, Error, ErrorKind, Layout, MicroBatch, Mode, Result, Staged, Write, Writer};
use tokio::sync::Mutex;

use crate::{
    catalog::Relation,
    connect::{Lease, Pool, Transaction},
    copy::copy_all,
    ddl::{self, Design},
    merge,
    own_key::OwnKey,
    progress::Claim,
    rollup,
    sink::Settings,
    target::{self, Target},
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
    claim: Claim,
}

struct StagedBatch {
    stream: Arc<Stream>,
    transaction: Transaction,
    oid: u32,
    /// Built at the commit, when no other part is staged.
    indexes: Vec<String>,
}

impl Stream {
    async fn begin(&self, lease: &Arc<Lease>) -> Result<Transaction> {
        lease.begin(&self.claim.connection_name()).await
    }

    /// A takeover shows itself as a cut connection, or as a clash with the newer writer's rows.
    async fn explain<T>(&self, lease: &Arc<Lease>, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Err(error) if error.kind() != ErrorKind::Replaced => error,
            settled => return settled,
        };
        let is_replaced = async {
            let transaction = self.begin(lease).await?;
            let is_replaced = self.claim.is_replaced(&transaction).await?;
            transaction.commit().await.map(|()| is_replaced)
        };
        Err(if is_replaced.await.unwrap_or(false) { Error::replaced() } else { error })
    }
}

impl PostgresWriter {
    pub(crate) fn new(pool: Arc<Pool>, settings: Arc<Settings>, claim: Claim, oid: Option<u32>) -> Self {
        Self { pool, stream: Arc::new(Stream { settings, claim }), oid, target: None, parts: Mutex::default() }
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
        let lease = self.pool.lease(self.parallelism()).await;
        *parts = Arc::downgrade(&lease);
        lease
    }

    async fn fit_table(&self, lease: &Arc<Lease>, layout: &Layout) -> Result<Target> {
        let Stream { settings, claim } = &*self.stream;
        let transaction = self.stream.begin(lease).await?;
        let before = claim.lock(&transaction, &settings.table).await?;
        let read = async || Relation::read(&transaction, &settings.table).await?.ok_or_else(target::changed);
        let is_new = self.oid.is_none() && !ddl::exists(&transaction, &settings.table).await?;
        if is_new {
            ddl::create(&transaction, &settings.table, &Design::new(settings, layout, None)?.create_statement())
                .await?;
        }
        let mut relation = read().await?;
        if self.oid.is_some_and(|oid| oid != relation.oid) {
            return Err(target::changed());
        }
        let design = Design::new(settings, layout, Some(&relation))?;
        let recorded = OwnKey::read(&transaction, &settings.progress_table, &relation).await?;
        let (kept, mut statements) = match &recorded {
            Some(key) if !key.suits(&design) => (None, key.removal(&settings.table, &mut relation)),
            key => (key.clone(), Vec::new()),
        };
        let own_key = kept.or_else(|| OwnKey::planned(&design, &relation, is_new));
        if own_key != recorded {
            claim.record_key(&transaction, relation.oid, own_key.as_ref()).await?;
        }
        statements.extend(design.alterations(&relation, &before));
        design.check_fit(&relation, &statements)?;
        if !layout.mode.holds_current_state() {
            statements.extend(design.missing_indexes(Some(&relation)));
        }
        if !statements.is_empty() {
            // Refuses an unrelated table before columns are added to it.
            target::bind(&transaction, &design, layout, &relation).await?;
            transaction.run(&statements.join("; ")).await?;
            relation = read().await?;
        }
        let columns = target::bind(&transaction, &design, layout, &relation).await?;
        if before != design.types() {
            claim.record_types(&transaction, relation.oid, &design.types()).await?;
        }
        transaction.commit().await?;
        Ok(Target { design, relation, columns, layout: layout.clone() })
    }

    async fn write(&self, lease: &Arc<Lease>, batch: MicroBatch) -> Result<StagedBatch> {
        let target = self.target.as_ref().ok_or_else(|| Error::failed("a batch came before its layout"))?;
        let transaction = self.stream.begin(lease).await?;
        let now = target.lock(&transaction).await?;
        let mut indexes = target.design.missing_indexes(Some(&now));
        match batch.write {
            write if target.design.is_rollup => {
                if write == Write::Replace {
                    transaction.run(&format!("DELETE FROM {}", target.design.table)).await?;
                }
                ddl::build_now(&transaction, &mem::take(&mut indexes)).await?;
                rollup::apply(&transaction, target, batch.rows).await?;
            }
            Write::Append | Write::Load { .. } => {
                copy_all(&transaction, &target.destination(), &target.encoders(), batch.rows).await?;
                if batch.write != (Write::Load { last: true }) {
                    indexes.clear();
                }
            }
            Write::Merge => {
                ddl::build_now(&transaction, &mem::take(&mut indexes)).await?;
                merge::merge(&transaction, target, &now, batch.rows).await?;
            }
            Write::Replace => merge::replace(&transaction, target, &now, &mut indexes, batch.rows).await?,
        }
        Ok(StagedBatch { stream: self.stream.clone(), transaction, oid: now.oid, indexes })
    }
}

#[async_trait]
impl Writer for PostgresWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        let lease = self.lease(false).await;
        let fitted =
            self.fit_table(&lease, layout).await.map_err(|error| error.about(self.stream.settings.table.plain()));
        let target = self.stream.explain(&lease, fitted).await?;
        self.oid = Some(target.relation.oid);
        self.target = Some(target);
        Ok(())
    }

    fn parallelism(&self) -> usize {
        // A part could wait for a row that a later one has locked, while that one waits for its turn to commit.
        let parts_may_clash = self.target.as_ref().is_none_or(|Target { relation, layout, .. }| {
            let is_merged = layout.mode == Mode::Rollup || !layout.order_by.is_empty();
            is_merged || relation.watched || relation.indexes.iter().any(|index| index.constrains)
        });
        if parts_may_clash { 1 } else { PARALLEL_PARTS.min(self.pool.size()) }
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        let lease = self.lease(matches!(batch.write, Write::Append | Write::Load { .. })).await;
        let staged = self.write(&lease, batch).await;
        Ok(Box::new(self.stream.explain(&lease, staged).await?))
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        let named = self.stream.settings.table.regclass();
        // Only a reset may adopt another table, or an idle stream would hide that its own was dropped.
        let target = match (&self.target, &advance.to.cursor) {
            (_, None) => named,
            (Some(target), _) => format!("{}::oid", target.relation.oid),
            (None, _) => format!("coalesce(CASE WHEN sequence > 0 THEN target END, {named})"),
        };
        let lease = self.lease(false).await;
        let advanced = async {
            let transaction = self.stream.begin(&lease).await?;
            self.stream.claim.advance(&transaction, &advance, &target).await?;
            transaction.commit().await
        };
        let advanced = advanced.await;
        self.stream.explain(&lease, advanced).await
    }
}

#[async_trait]
impl Staged for StagedBatch {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        let Self { stream, transaction, oid, indexes } = *self;
        let (lease, claim) = (transaction.lease(), &stream.claim);
        let committed = async move {
            claim.advance(&transaction, &advance, &format!("{oid}::oid")).await?;
            ddl::build_now(&transaction, &indexes).await?;
            transaction.commit().await
        };
        stream.explain(&lease, committed.await).await
    }
}
