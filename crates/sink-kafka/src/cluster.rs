//! Looks at topics and creates them. Every call blocks.
//!
//! Brokers hear of a new topic one after another, and any of them may be the one that answers.
//!
//! Invariant: a topic that once existed is never taken for deleted because one broker does not know it.

use std::{ops::ControlFlow, sync::Arc};

use deltatap_core::{Error, ErrorKind, Result};
use futures::executor::block_on;
use rdkafka::{
    admin::{AdminOptions, NewTopic, TopicReplication},
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use crate::{
    client::{PATIENCE, wait_for},
    config::KafkaSettings,
    descriptors::DescriptorAllowance,
    errors::{ACL_REMEDY, cannot},
    live_keys::LiveKeys,
    native::{self, TopicInfo},
    reader::PartitionReader,
    shared_clients::{Clients, SharedClients},
};

/// Leaves a topic's partitions or replicas to the cluster.
const CLUSTER_DEFAULT: i32 = -1;

/// One sink's connected view of the cluster, for the length of one operation.
pub(crate) struct Cluster<'a> {
    pub(crate) settings: &'a Arc<KafkaSettings>,
    pub(crate) shared: &'a SharedClients,
    pub(crate) clients: Arc<Clients>,
}

pub(crate) struct TopicConfig {
    pub(crate) cleanup_policy: String,
    pub(crate) max_message_bytes: Option<usize>,
    pub(crate) min_insync_replicas: Option<String>,
}

/// A topic with the cluster's default partitions and replicas.
pub(crate) fn new_topic(name: &str) -> NewTopic<'_> {
    NewTopic::new(name, CLUSTER_DEFAULT, TopicReplication::Fixed(CLUSTER_DEFAULT))
}

impl Cluster<'_> {
    pub(crate) fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        match native::describe_topic(self.clients.admin.inner(), topic, PATIENCE) {
            Ok(description) => Ok(Some(description)),
            Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable)) => Ok(None),
            Err(cause) => Err(cannot(&format!("look up the topic `{topic}`"), cause)),
        }
    }

    /// Describes a topic that once existed. `None` means that it was deleted.
    pub(crate) fn describe_again(&self, topic: &str) -> Result<Option<TopicInfo>> {
        if let Some(description) = self.describe(topic)? {
            return Ok(Some(description));
        }
        // Ask whether it could be created. That changes nothing, and the controller answers, which is never behind.
        match self.create(&new_topic(topic), AdminOptions::new().validate_only(true)) {
            Ok(true) => Ok(None),
            Ok(false) => self.await_topic(topic).map(Some),
            Err(error) if error.kind() == ErrorKind::Transient => Err(error),
            // This user may not create topics. All that is left is to give the broker time to hear of it.
            Err(_) => wait_for(|| self.describe(topic)),
        }
    }

    /// The settings of a topic that exists.
    pub(crate) fn config(&self, topic: &str) -> Result<TopicConfig> {
        let action = format!("read the settings of the topic `{topic}`");
        let entries = wait_for(|| match native::topic_config(self.clients.admin.inner(), topic, PATIENCE) {
            Ok(entries) => Ok(Some(entries)),
            Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition)) => Ok(None),
            Err(cause) => Err(cannot(&action, cause)),
        })?;
        let mut entries = entries.ok_or_else(|| not_heard_of(topic))?;
        let withheld = || Error::unauthorized(format!("cannot {action}")).help(ACL_REMEDY);
        Ok(TopicConfig {
            cleanup_policy: entries.remove("cleanup.policy").ok_or_else(withheld)?,
            max_message_bytes: entries.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
            min_insync_replicas: entries.remove("min.insync.replicas"),
        })
    }

    /// Creates a topic unless it exists, and waits until it can be used.
    pub(crate) fn ensure(&self, new: &NewTopic<'_>) -> Result<TopicInfo> {
        if let Some(description) = self.describe(new.name)? {
            return Ok(description);
        }
        self.create(new, AdminOptions::new())?;
        self.await_topic(new.name)
    }

    /// `false` if the topic exists already.
    fn create(&self, new: &NewTopic<'_>, options: AdminOptions) -> Result<bool> {
        let failed = |cause| cannot(&format!("create the topic `{}`", new.name), cause);
        let options = options.request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let outcomes = block_on(self.clients.admin.create_topics([new], &options)).map_err(failed)?;
        match outcomes.into_iter().find_map(Result::err) {
            None => Ok(true),
            Some((_, Code::TopicAlreadyExists)) => Ok(false),
            Some((_, code)) => Err(failed(KafkaError::AdminOp(code))),
        }
    }

    fn await_topic(&self, topic: &str) -> Result<TopicInfo> {
        wait_for(|| self.describe(topic))?.ok_or_else(|| not_heard_of(topic))
    }

    /// Waits until every transaction that began before `end` in a partition is committed or aborted.
    pub(crate) fn await_settled(&self, topic: &str, partition: i32, end: i64) -> Result<()> {
        let settled = wait_for(|| Ok((self.clients.committed.offsets(topic, partition)?.end >= end).then_some(())))?;
        settled.ok_or_else(|| {
            Error::transient(format!("another writer's open transaction holds up reading the topic `{topic}`"))
                .help("it ends when that writer restarts or its `transaction.timeout.ms` passes")
        })
    }

    /// Waits until the process has descriptors for one more client. The caller's own producer must be parked, or
    /// it could wait for itself.
    pub(crate) fn allowance(&self) -> DescriptorAllowance {
        DescriptorAllowance::take(self.clients.broker_count)
    }

    /// Reads the whole of the sink's topic, once the transactions that are open now have ended.
    pub(crate) fn read_live_keys(&self, partitions: i32) -> Result<LiveKeys> {
        let topic = &self.settings.topic;
        let mut keys = LiveKeys::new();
        let mut reader = None;
        for partition in 0..partitions {
            let offsets = self.clients.uncommitted.offsets(topic, partition)?;
            if !offsets.is_empty() {
                self.await_settled(topic, partition, offsets.end)?;
                let reader = self.data_reader(&mut reader)?;
                reader.read(topic, partition, offsets, |message| keys.add(message).map(ControlFlow::Continue))?;
            }
        }
        Ok(keys)
    }

    /// The reader in `slot`, for reading the sink's topic. It is opened on first use.
    pub(crate) fn data_reader<'r>(&self, slot: &'r mut Option<PartitionReader>) -> Result<&'r PartitionReader> {
        Ok(match slot {
            Some(reader) => reader,
            None => slot.insert(PartitionReader::of_data(self.settings, self.allowance())?),
        })
    }
}

fn not_heard_of(topic: &str) -> Error {
    Error::transient(format!("a broker has not heard of the topic `{topic}`"))
        .help("check that every broker can reach the controller")
}
