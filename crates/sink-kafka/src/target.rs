//! A sink's topic, and what is remembered of it from one writer to the next. Every call blocks.

use std::sync::{Arc, Mutex};

use deltatap_core::{Error, ErrorKind, Fence, Mode, Result, TargetState};

use crate::{
    cluster::Cluster,
    config::Settings,
    first_message::FirstMessage,
    messages::Encoder,
    native::Topic,
    progress::{self, Key, Record, Records},
    shared::Shared,
    timeout::Timeout,
    transaction::Producer,
};

pub(crate) struct Target {
    pub(crate) settings: Arc<Settings>,
    pub(crate) timeout: Mutex<Timeout>,
    shared: Arc<Shared>,
    first_message: Mutex<FirstMessage>,
}

/// A stream whose earlier writers are shut out.
pub(crate) struct Takeover {
    pub(crate) producer: Producer,
    /// As it is stored, but with the new epoch.
    pub(crate) ours: Record,
    pub(crate) others: Records,
}

impl Target {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            timeout: Mutex::new(Timeout::new(settings.transaction_timeout)),
            shared: Shared::of(&settings),
            first_message: Mutex::default(),
            settings: Arc::new(settings),
        }
    }

    pub(crate) fn with_cluster<T>(&self, work: impl FnOnce(&Cluster<'_>) -> Result<T>) -> Result<T> {
        let clients = self.shared.clients(&self.settings)?;
        work(&Cluster { settings: &self.settings, shared: &self.shared, clients })
            .inspect_err(|error| self.shared.met(error))
    }

    /// Fails with `Replaced` if the stream has a higher epoch.
    pub(crate) fn take_over(&self, cluster: &Cluster<'_>, key: &Key, fence: Fence) -> Result<Takeover> {
        let claim = |records: &mut Records| {
            let ours = records.remove(&key.stream).unwrap_or_default();
            fence.check_open(ours.epoch).map(|()| ours.with_epoch(fence.epoch()))
        };
        let topic = &self.settings.topic;
        let limit = if cluster.describe(topic)?.is_some() { cluster.config(topic)?.max_message_bytes } else { None };
        let allowance = cluster.allowance();
        // This first look spares a newer process from being fenced. It cannot wait for open transactions, because one
        // may be this stream's own, which only the takeover ends.
        claim(&mut progress::read_settled(cluster)?)?;

        let timeout = self.timeout.lock().unwrap().current;
        let producer = Producer::take_over(&self.settings, key, limit, timeout, allowance).map_err(|error| {
            if error.kind() == ErrorKind::Config && self.timeout.lock().unwrap().step_back() {
                return Error::transient(format!("a batch needs more time, but the brokers refuse {timeout:?}"))
                    .help("raise their `transaction.max.timeout.ms`, and restart deltatap");
            }
            error
        })?;
        let mut others = progress::read_all(cluster)?;
        Ok(Takeover { producer, ours: claim(&mut others)?, others })
    }

    /// The topic, if it exists now.
    pub(crate) fn describe(&self, cluster: &Cluster<'_>, ours: &Record, others: &Records) -> Result<Option<Topic>> {
        let once_existed = others.values().chain([ours]).any(|record| record.topic_id.is_some());
        let topic = &self.settings.topic;
        if once_existed { cluster.describe_again(topic) } else { cluster.describe(topic) }
    }

    pub(crate) fn state(
        &self,
        cluster: &Cluster<'_>,
        topic: Option<&Topic>,
        ours: &Record,
        others: Records,
    ) -> Result<TargetState> {
        let others = others.into_iter().filter(|(_, record)| !record.has_lost(topic));
        Ok(TargetState {
            epoch: ours.epoch,
            position: ours.position.clone(),
            target_gone: ours.has_lost(topic),
            damage: None,
            has_rows: topic.map_or(Ok(false), |topic| self.first_message.lock().unwrap().exists(cluster, topic))?,
            others: others.filter_map(|(id, record)| Some((id, record.position?))).collect(),
        })
    }
}

/// Refuses a topic whose cleanup does not suit the messages.
pub(crate) fn check_cleanup(cluster: &Cluster<'_>, encoder: &Encoder) -> Result<()> {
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
