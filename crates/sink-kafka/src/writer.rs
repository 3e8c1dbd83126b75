//! Stages a batch as an open transaction, and commits it with the stream's position.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Advance, Layout, MicroBatch, Result, Staged, Writer, WriterLimits};
use futures::StreamExt;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use crate::{
    config::KafkaSettings,
    messages::MessageEncoder,
    session::{SentBatch, StreamSession},
    threads::blocking,
};

/// A rate that even a poor link reaches. One commit takes only as much as can be sent at this rate before it times out.
const SLOWEST_BYTES_PER_SECOND: f64 = 500_000.0;

pub(crate) struct KafkaWriter {
    settings: Arc<KafkaSettings>,
    table: String,
    /// Locked for the length of a transaction.
    session: Arc<Mutex<StreamSession>>,
}

struct StagedTransaction {
    session: OwnedMutexGuard<StreamSession>,
    sent: SentBatch,
}

impl KafkaWriter {
    pub(crate) fn new(settings: Arc<KafkaSettings>, table: String, session: StreamSession) -> Self {
        Self { settings, table, session: Arc::new(Mutex::new(session)) }
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        let encoder = MessageEncoder::new(&self.settings, layout, &self.table)?;
        let mut session = self.session.clone().lock_owned().await;
        blocking(move || session.prepare(encoder)).await
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        let MicroBatch { id, write, mut rows, .. } = batch;
        let mut session = self.session.clone().lock_owned().await;
        let (batches, inbox) = mpsc::channel(1);
        let sending = blocking(move || session.send(id, write, inbox).map(|sent| StagedTransaction { session, sent }));
        // If this future is dropped, the thread sees the rows end early. That is safe, because nobody is then left to
        // commit its transaction.
        while let Some(batch) = rows.next().await
            && batches.send(batch).await.is_ok()
        {}
        drop(batches);
        Ok(Box::new(sending.await?))
    }

    fn limits(&self) -> WriterLimits {
        let commit_bytes = (self.settings.transaction_timeout.as_secs_f64() * SLOWEST_BYTES_PER_SECOND) as usize;
        WriterLimits { checks_loaded_keys: false, commit_bytes: Some(commit_bytes), ..WriterLimits::default() }
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        let mut session = self.session.clone().lock_owned().await;
        blocking(move || session.advance(advance)).await
    }
}

#[async_trait]
impl Staged for StagedTransaction {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        let Self { mut session, sent } = *self;
        blocking(move || session.commit(&sent, advance)).await
    }
}
