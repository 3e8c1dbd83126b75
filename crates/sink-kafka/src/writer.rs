//! Stages a batch as an open transaction, and commits it with the stream's position.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use deltatap_core::{Advance, Error, ErrorKind, Layout, MicroBatch, Mode, Result, Staged, Write, Writer};
use futures::StreamExt;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use crate::{
    cluster::{CLUSTER_DEFAULT, Cluster},
    config::Settings,
    messages::{Encoder, Message},
    native::Topic,
    progress::Record,
    stale_keys::StaleKeys,
    threads::{DropLater, blocking},
    transaction::Producer,
};

/// A commit holds what would pass within the transaction timeout at this rate, which a poor link still reaches.
const SLOWEST_BYTES_PER_SECOND: f64 = 500_000.0;

pub(crate) struct KafkaWriter {
    settings: Arc<Settings>,
    table: String,
    encoder: Option<Encoder>,
    /// Locked for the length of a transaction.
    session: Arc<Mutex<Session>>,
}

struct Session {
    producer: DropLater<Producer>,
    /// While the broker accepts our producer, no other can have changed this.
    stored: Record,
    topic: Option<Topic>,
    key_form: Option<String>,
}

struct Transaction(OwnedMutexGuard<Session>);

impl KafkaWriter {
    pub(crate) fn new(
        settings: Arc<Settings>,
        table: String,
        producer: Producer,
        stored: Record,
        topic: Option<Topic>,
    ) -> Self {
        let session = Session { producer: DropLater::new(producer), key_form: stored.key_form.clone(), stored, topic };
        Self { settings, table, encoder: None, session: Arc::new(Mutex::new(session)) }
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        let encoder = self.encoder.insert(Encoder::new(&self.settings, layout, &self.table)?).clone();
        let (mut session, settings, mode) =
            (self.session.clone().lock_owned().await, self.settings.clone(), layout.mode);
        blocking(move || session.prepare(&settings, mode, &encoder)).await
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        let MicroBatch { write, mut rows, .. } = batch;
        let encoder = self.encoder.clone().expect("a writer is prepared before its first batch");
        let (session, settings) = (self.session.clone().lock_owned().await, self.settings.clone());
        let (batches, inbox) = mpsc::channel(1);
        let sending = blocking(move || {
            let sent = session.send(&settings, encoder, write, inbox);
            // The process may now exit, and must not leave consumers waiting for the transaction to time out.
            if sent.as_ref().is_err_and(|error| error.kind() != ErrorKind::Transient) {
                drop(session.producer.abort());
            }
            sent.map(|()| Transaction(session))
        });
        // If this future is dropped, the thread sees the rows end early. Nothing can commit them then.
        while let Some(batch) = rows.next().await
            && batches.send(batch).await.is_ok()
        {}
        drop(batches);
        Ok(Box::new(sending.await?))
    }

    fn checks_loaded_keys(&self) -> bool {
        false
    }

    fn commit_limit(&self) -> Option<usize> {
        Some((self.settings.transaction_timeout.as_secs_f64() * SLOWEST_BYTES_PER_SECOND) as usize)
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        let mut session = self.session.clone().lock_owned().await;
        blocking(move || session.producer.begin().and_then(|()| session.commit(advance))).await
    }
}

#[async_trait]
impl Staged for Transaction {
    async fn commit(mut self: Box<Self>, advance: Advance) -> Result<()> {
        blocking(move || self.0.commit(advance)).await
    }
}

impl Session {
    fn prepare(&mut self, settings: &Arc<Settings>, mode: Mode, encoder: &Encoder) -> Result<()> {
        self.key_form = (mode == Mode::Mirror).then(|| encoder.key_form());
        if let (Some(was), Some(is)) = (&self.stored.key_form, &self.key_form)
            && was != is
            && self.stored.has_progress()
        {
            return Err(Error::data(format!("the message key was ({was}), and would now be ({is})"))
                .help("old messages would never be replaced; run `deltatap reset` to load the topic again"));
        }
        let cluster = Cluster::connect(settings)?;
        let config: &[_] = if mode == Mode::Mirror { &[("cleanup.policy", "compact")] } else { &[] };
        let topic = cluster.ensure(&settings.topic, CLUSTER_DEFAULT, config)?;
        if self.topic.as_ref().is_some_and(|opened| opened.id != topic.id) {
            return Err(Error::transient(format!("the topic `{}` was deleted while in use", settings.topic)));
        }
        self.topic = Some(topic);
        check_topic(&cluster, mode, encoder)?;
        self.producer.find_leaders()
    }

    fn send(
        &self,
        settings: &Arc<Settings>,
        mut encoder: Encoder,
        write: Write,
        mut inbox: mpsc::Receiver<Result<RecordBatch>>,
    ) -> Result<()> {
        // Reading a topic can take long, so it is done outside any transaction.
        self.producer.abort()?;
        let mut stale = match (write, &self.topic) {
            (Write::Replace, Some(topic)) => Some(StaleKeys::read(&Cluster::connect(settings)?, topic.partitions)?),
            _ => None,
        };
        self.producer.begin()?;
        while let Some(batch) = inbox.blocking_recv() {
            encoder.encode(&batch?, write, |message| {
                if let (Some(stale), Some(key)) = (&mut stale, message.key) {
                    stale.keep(key)?;
                }
                self.producer.send(message)
            })?;
        }
        encoder.finish()?;
        if let Some(stale) = stale {
            stale.for_each(|key, partition| {
                let headers = encoder.headers();
                Ok(self.producer.send(Message { key: Some(key), value: None, headers, partition: Some(partition) })?)
            })?;
        }
        self.producer.flush()
    }

    fn commit(&mut self, advance: Advance) -> Result<()> {
        let sequence = self.stored.position.as_ref().map_or(0, |position| position.sequence);
        if sequence != advance.from {
            return Err(Error::transient(format!("the stream is at commit {sequence}, not {}", advance.from)));
        }
        let mut record = self.stored.clone();
        record.position = Some(advance.to);
        record.topic_id = self.topic.as_ref().map(|topic| topic.id.clone());
        record.key_form.clone_from(&self.key_form);
        self.producer.commit(&record)?;
        self.stored = record;
        Ok(())
    }
}

/// Refuses a topic whose cleanup does not suit the messages.
pub(crate) fn check_topic(cluster: &Cluster, mode: Mode, encoder: &Encoder) -> Result<()> {
    let topic = &cluster.settings.topic;
    let policy = cluster.config(topic)?.cleanup_policy;
    if mode == Mode::Mirror && policy != "compact" {
        return Err(Error::config(format!(
            "the topic `{topic}` has cleanup.policy={policy}, so live rows would expire"
        ))
        .help("set its `cleanup.policy` to `compact` alone, or use `mode: changes`"));
    }
    if policy.contains("compact") && !encoder.has_key() {
        return Err(Error::config(format!("the topic `{topic}` is compacted, so every message needs a key"))
            .help("set `key` or `message_key`"));
    }
    Ok(())
}
