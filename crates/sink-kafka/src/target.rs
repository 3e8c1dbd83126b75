//! A sink's topic, and what the sink remembers of it from one writer to the next. Every call blocks.

use std::sync::{Arc, Mutex};

use deltatap_core::{Error, ErrorKind, Fence, Mode, Result, TargetState, Write};

use crate::{
    cluster::Cluster,
    config::KafkaSettings,
    message_search::MessageSearch,
    messages::MessageEncoder,
    native::TopicInfo,
    producer::Producer,
    progress::{ProgressEntries, ProgressEntry, ProgressKey},
    progress_topic,
    shared_clients::SharedClients,
    timeout::TransactionTimeout,
};

pub(crate) struct TargetTopic {
    pub(crate) settings: Arc<KafkaSettings>,
    timeout: Mutex<TransactionTimeout>,
    shared: Arc<SharedClients>,
    message_search: Mutex<MessageSearch>,
}

/// A stream whose earlier writers are shut out.
pub(crate) struct Takeover {
    pub(crate) producer: Producer,
    /// The stream's entry as it is stored, but with the new epoch.
    pub(crate) ours: ProgressEntry,
    pub(crate) others: ProgressEntries,
}

impl TargetTopic {
    pub(crate) fn new(settings: KafkaSettings) -> Self {
        Self {
            timeout: Mutex::new(TransactionTimeout::new(settings.transaction_timeout)),
            shared: SharedClients::of(&settings),
            message_search: Mutex::default(),
            settings: Arc::new(settings),
        }
    }

    /// Runs `work` with connected clients.
    pub(crate) fn with_cluster<T>(&self, work: impl FnOnce(&Cluster<'_>) -> Result<T>) -> Result<T> {
        let clients = self.shared.clients(&self.settings)?;
        work(&Cluster { settings: &self.settings, shared: &self.shared, clients })
            .inspect_err(|error| self.shared.note_error(error))
    }

    /// Notes that a batch's transaction took too long. The next producer may then be given more time.
    pub(crate) fn note_timeout(&self, batch: &str, write: Write) {
        self.timeout.lock().unwrap().was_exceeded_by(batch, write);
    }

    /// Shuts out the stream's earlier producers and reads its progress. Fails if a newer run has the stream.
    pub(crate) fn take_over(&self, cluster: &Cluster<'_>, key: &ProgressKey, fence: Fence) -> Result<Takeover> {
        let claim = |entries: &mut ProgressEntries| {
            let ours = entries.remove(&key.stream).unwrap_or_default();
            fence.check_open(ours.epoch).map(|()| ours.with_epoch(fence.epoch()))
        };
        let topic = &self.settings.topic;
        let topic_limit =
            if cluster.describe(topic)?.is_some() { cluster.config(topic)?.max_message_bytes } else { None };
        let allowance = cluster.allowance();
        // The broker knows nothing of our epochs, and lets any new producer shut out the last. So the epoch is checked
        // before the takeover too, or an old process would interrupt a newer one. This check cannot wait for open
        // transactions, because one may be this stream's own, which only the takeover ends.
        claim(&mut progress_topic::read_settled(cluster)?)?;

        let timeout = self.timeout.lock().unwrap().current;
        let producer = Producer::take_over(&self.settings, key, topic_limit, timeout, allowance).map_err(|error| {
            if error.kind() == ErrorKind::Config && self.timeout.lock().unwrap().step_back() {
                return Error::transient(format!("a batch needs more time, but the brokers refuse {timeout:?}"))
                    .help("raise their `transaction.max.timeout.ms`, and restart deltatap");
            }
            error
        })?;
        let mut others = progress_topic::read_all(cluster)?;
        Ok(Takeover { producer, ours: claim(&mut others)?, others })
    }

    /// The topic, if it exists now.
    pub(crate) fn describe(
        &self,
        cluster: &Cluster<'_>,
        ours: &ProgressEntry,
        others: &ProgressEntries,
    ) -> Result<Option<TopicInfo>> {
        let once_existed = others.values().chain([ours]).any(|entry| entry.topic_id.is_some());
        let topic = &self.settings.topic;
        if once_existed { cluster.describe_again(topic) } else { cluster.describe(topic) }
    }

    pub(crate) fn state(
        &self,
        cluster: &Cluster<'_>,
        topic: Option<&TopicInfo>,
        ours: &ProgressEntry,
        others: ProgressEntries,
    ) -> Result<TargetState> {
        let others = others.into_iter().filter(|(_, entry)| !entry.topic_is_gone(topic));
        Ok(TargetState {
            epoch: ours.epoch,
            position: ours.position.clone(),
            target_gone: ours.topic_is_gone(topic),
            damage: None,
            has_rows: topic.map_or(Ok(false), |topic| self.message_search.lock().unwrap().finds_any(cluster, topic))?,
            others: others.filter_map(|(id, entry)| Some((id, entry.position?))).collect(),
        })
    }
}

/// Refuses a topic whose `cleanup.policy` does not suit the messages.
pub(crate) fn check_cleanup(cluster: &Cluster<'_>, encoder: &MessageEncoder) -> Result<()> {
    let topic = &cluster.settings.topic;
    let policy = cluster.config(topic)?.cleanup_policy;
    if encoder.mode() == Mode::Mirror && policy != "compact" {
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
