//! The records on the progress topic: for each stream into each topic, its epoch and position.

use std::{collections::HashMap, ops::ControlFlow};

use aws_lc_rs::digest::{SHA256, digest};
use deltatap_core::{Epoch, Error, Position, Result, StreamId, read_stored};
use rdkafka::{Message, message::BorrowedMessage};
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;

/// Records go to this partition alone, so adding partitions cannot reorder or hide them.
pub(crate) const PARTITION: i32 = 0;

/// Only closed segments are compacted, so small ones keep the topic quick to read. Hosted clusters may
/// refuse smaller ones.
pub(crate) const TOPIC_CONFIG: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "52428800"), ("segment.ms", "14400000")];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) topic: String,
    pub(crate) stream: StreamId,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    pub(crate) epoch: Epoch,
    pub(crate) position: Option<Position>,
    /// The id of the topic, if there was one when `position` was committed.
    pub(crate) topic_id: Option<String>,
    /// How a mirror's message keys are spelt.
    pub(crate) key_form: Option<String>,
}

/// The records of the streams into one topic.
pub(crate) type Records = HashMap<StreamId, Record>;

impl Key {
    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a key is only text")
    }

    pub(crate) fn transactional_id(&self) -> String {
        format!("deltatap-{}", hex::encode(&digest(&SHA256, &self.to_json()).as_ref()[..16]))
    }
}

impl Default for Record {
    fn default() -> Self {
        Self { format: Self::FORMAT, epoch: Epoch::default(), position: None, topic_id: None, key_form: None }
    }
}

impl Record {
    const FORMAT: u32 = 1;

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only string keys")
    }

    fn from_json(json: &[u8]) -> Result<Self> {
        read_stored("a record on the progress topic", Self::FORMAT, json)
    }

    pub(crate) fn has_progress(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.cursor.is_some())
    }
}

/// Refuses a progress topic that would forget records.
pub(crate) fn check_topic(cluster: &Cluster) -> Result<()> {
    let topic = &cluster.settings.progress_topic;
    match cluster.config(topic)?.cleanup_policy.as_str() {
        "compact" => Ok(()),
        policy => Err(Error::config(format!("the progress topic `{topic}` has cleanup.policy={policy}"))
            .help("set its `cleanup.policy` to `compact` alone, so that positions never expire")),
    }
}

/// The records before the earliest open transaction. Later ones may have been committed.
pub(crate) fn read_settled(cluster: &Cluster) -> Result<Records> {
    let topic = &cluster.settings.progress_topic;
    let mut latest = HashMap::new();
    cluster.committed.read(topic, PARTITION, cluster.committed.offsets(topic, PARTITION)?, |message| {
        if let Some(stream) = stream_of(cluster, message) {
            latest.insert(stream, message.payload().map(<[u8]>::to_vec));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    latest.into_iter().filter_map(|(id, json)| Some(Record::from_json(&json?).map(|record| (id, record)))).collect()
}

/// Every record committed before this call. An open transaction delays it only if one of them may lie behind it.
pub(crate) fn read_all(cluster: &Cluster) -> Result<Records> {
    let topic = &cluster.settings.progress_topic;
    let end = cluster.uncommitted.offsets(topic, PARTITION)?.end;
    let settled = cluster.committed.offsets(topic, PARTITION)?.end;
    let mut needed = settled;
    cluster.uncommitted.read(topic, PARTITION, settled..end, |message| {
        if stream_of(cluster, message).is_some() {
            needed = message.offset() + 1;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if needed > settled {
        cluster.await_settled(topic, PARTITION, needed)?;
    }
    read_settled(cluster)
}

/// Whose record this is, if it is about our topic.
fn stream_of(cluster: &Cluster, message: &BorrowedMessage<'_>) -> Option<StreamId> {
    let key: Key = serde_json::from_slice(message.key()?).ok()?;
    (key.topic == cluster.settings.topic).then_some(key.stream)
}
