//! The messages on the progress topic. There is one key for each stream into each topic, and its value is that stream's
//! epoch and position.
//!
//! Invariant: both are stored formats. The key's JSON must not change by a byte, because compaction compares it and the
//! transactional id is its hash.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use deltatap_core::{Epoch, Position, Result, StreamId, read_stored};
use rdkafka::Message;
use serde::{Deserialize, Serialize};

use crate::{native::TopicInfo, placement::Placement};

/// Entries go to this partition alone, so adding partitions cannot reorder or hide them.
pub(crate) const PARTITION: i32 = 0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ProgressKey {
    pub(crate) topic: String,
    pub(crate) stream: StreamId,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ProgressEntry {
    format: u32,
    pub(crate) epoch: Epoch,
    pub(crate) position: Option<Position>,
    /// The id of the topic, if there was one when `position` was committed.
    pub(crate) topic_id: Option<String>,
    /// How a mirror's message keys are spelt, such as `decimal with scale 2`.
    pub(crate) key_form: Option<String>,
    /// Which partition each key is on, for a stream whose keys must not move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) placement: Option<Placement>,
}

/// The entries of the streams into one topic.
pub(crate) type ProgressEntries = HashMap<StreamId, ProgressEntry>;

impl ProgressKey {
    /// `None` for a message that deltatap did not write.
    pub(crate) fn of(message: &impl Message) -> Option<Self> {
        serde_json::from_slice(message.key()?).ok()
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a key is only text")
    }

    pub(crate) fn transactional_id(&self) -> String {
        format!("deltatap-{}", hex::encode(&digest(&SHA256, &self.to_json()).as_ref()[..16]))
    }
}

impl Default for ProgressEntry {
    fn default() -> Self {
        Self {
            format: Self::FORMAT,
            epoch: Epoch::default(),
            position: None,
            topic_id: None,
            key_form: None,
            placement: None,
        }
    }
}

impl ProgressEntry {
    const FORMAT: u32 = 1;

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an entry has only string keys")
    }

    pub(crate) fn from_json(json: &[u8]) -> Result<Self> {
        read_stored("a record on the progress topic", Self::FORMAT, json)
    }

    pub(crate) fn with_epoch(self, epoch: Epoch) -> Self {
        Self { epoch, ..self }
    }

    pub(crate) fn has_progress(&self) -> bool {
        self.position.as_ref().is_some_and(Position::has_progress)
    }

    /// Whether the topic that this entry was committed to has been deleted. `topic` is the one that has its name now.
    pub(crate) fn topic_is_gone(&self, topic: Option<&TopicInfo>) -> bool {
        self.topic_id.as_ref().is_some_and(|id| topic.is_none_or(|now| now.id != *id))
    }

    /// Takes over how `predecessor` spelt and placed its keys. With `None`, both are forgotten and will be chosen anew.
    pub(crate) fn inherit_keys_from(&mut self, predecessor: Option<&Self>) {
        self.key_form = predecessor.and_then(|entry| entry.key_form.clone());
        self.placement = predecessor.and_then(|entry| entry.placement);
    }
}

/// The entry of a stream that already keeps keys in `topic`, and that a new stream must therefore agree with. It is
/// either the new stream itself under a former name, or another stream that shares the topic.
pub(crate) fn predecessor<'a>(others: &'a ProgressEntries, topic: Option<&TopicInfo>) -> Option<&'a ProgressEntry> {
    let keeps_keys = |entry: &ProgressEntry| entry.key_form.is_some() || entry.placement.is_some();
    others.values().find(|entry| entry.has_progress() && keeps_keys(entry) && !entry.topic_is_gone(topic))
}
