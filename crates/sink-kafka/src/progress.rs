//! The records on the progress topic: for each stream into each topic, its epoch and position.

use std::{collections::HashMap, ops::ControlFlow, time::Instant};

use aws_lc_rs::digest::{SHA256, digest};
use deltatap_core::{Epoch, Position, Result, StreamId, read_stored};
use rdkafka::{
    Message,
    message::{BorrowedMessage, OwnedMessage},
};
use serde::{Deserialize, Serialize};

use crate::{cluster::Cluster, native::Topic, placement::Placement};

/// Records go to this partition alone, so adding partitions cannot reorder or hide them.
pub(crate) const PARTITION: i32 = 0;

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
    /// Which partition each key is on, for a stream whose keys must not move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) placement: Option<Placement>,
}

/// The records of the streams into one topic.
pub(crate) type Records = HashMap<StreamId, Record>;

/// What has been read of the progress topic, so that the next read need only add what is new.
#[derive(Default)]
pub(crate) struct Settled {
    /// The latest record of each stream, by its topic. It is parsed only for a sink of that topic.
    latest: HashMap<String, HashMap<StreamId, Vec<u8>>>,
    last_message: Option<OwnedMessage>,
    /// Nothing that had settled by this time is missing.
    as_of: Option<Instant>,
}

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

impl Record {
    const FORMAT: u32 = 1;

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only string keys")
    }

    fn from_json(json: &[u8]) -> Result<Self> {
        read_stored("a record on the progress topic", Self::FORMAT, json)
    }

    pub(crate) fn with_epoch(self, epoch: Epoch) -> Self {
        Self { epoch, ..self }
    }

    pub(crate) fn has_progress(&self) -> bool {
        self.position.as_ref().is_some_and(Position::has_progress)
    }

    /// Whether the topic that this was committed to is gone, given the one that has its name now.
    pub(crate) fn has_lost(&self, topic: Option<&Topic>) -> bool {
        self.topic_id.as_ref().is_some_and(|id| topic.is_none_or(|now| now.id != *id))
    }

    /// Spells and places keys as `predecessor` did, or afresh if there is none.
    pub(crate) fn follow(&mut self, predecessor: Option<&Self>) {
        self.key_form = predecessor.and_then(|record| record.key_form.clone());
        self.placement = predecessor.and_then(|record| record.placement);
    }
}

/// The record of a stream that already keeps keys in `topic`. That is a new stream's own under a former name, or
/// that of a stream that it shares the topic with.
pub(crate) fn predecessor<'a>(others: &'a Records, topic: Option<&Topic>) -> Option<&'a Record> {
    let keeps_keys = |record: &Record| record.key_form.is_some() || record.placement.is_some();
    others.values().find(|record| record.has_progress() && keeps_keys(record) && !record.has_lost(topic))
}

impl Settled {
    /// Reads on from the last message. If that is no longer there as it was, the topic was compacted, cut back or made
    /// again, and is read from its start.
    fn catch_up(&mut self, cluster: &Cluster<'_>) -> Result<()> {
        let (topic, reader) = (&cluster.settings.progress_topic, &cluster.clients.committed);
        let began = Instant::now();
        let offsets = reader.offsets(topic, PARTITION)?;
        let mut is_continued = false;
        if let Some(last) = self.last_message.clone() {
            reader.read(topic, PARTITION, last.offset()..offsets.end, |message| {
                is_continued = is_continued || is_same(message, &last);
                Ok(if is_continued { self.add(message) } else { ControlFlow::Break(()) })
            })?;
        }
        if !is_continued {
            *self = Self::default();
            reader.read(topic, PARTITION, offsets, |message| Ok(self.add(message)))?;
        }
        self.as_of = Some(began);
        Ok(())
    }

    fn add(&mut self, message: &BorrowedMessage<'_>) -> ControlFlow<()> {
        if let Some(Key { topic, stream }) = key_of(message) {
            let streams = self.latest.entry(topic).or_default();
            match message.payload() {
                Some(json) => streams.insert(stream, json.to_vec()),
                None => streams.remove(&stream),
            };
        }
        self.last_message = Some(message.detach());
        ControlFlow::Continue(())
    }
}

fn is_same(one: &impl Message, other: &impl Message) -> bool {
    (one.offset(), one.timestamp(), one.key(), one.payload())
        == (other.offset(), other.timestamp(), other.key(), other.payload())
}

/// The records before the earliest open transaction. Later ones may have been committed.
pub(crate) fn read_settled(cluster: &Cluster<'_>) -> Result<Records> {
    let asked = Instant::now();
    let mut settled = cluster.shared.settled.lock().unwrap();
    // Streams that waited for the lock together are served by one read.
    if settled.as_of.is_none_or(|time| time <= asked) {
        settled.catch_up(cluster)?;
    }
    let ours = settled.latest.get(&cluster.settings.topic).into_iter().flatten();
    ours.map(|(stream, json)| Ok((stream.clone(), Record::from_json(json)?))).collect()
}

/// Every record committed before this call. An open transaction delays it only if one of them may lie behind it.
pub(crate) fn read_all(cluster: &Cluster<'_>) -> Result<Records> {
    let (topic, clients) = (&cluster.settings.progress_topic, &cluster.clients);
    let end = clients.uncommitted.offsets(topic, PARTITION)?.end;
    let settled = clients.committed.offsets(topic, PARTITION)?.end;
    let mut needed = settled;
    clients.uncommitted.read(topic, PARTITION, settled..end, |message| {
        if key_of(message).is_some_and(|key| key.topic == cluster.settings.topic) {
            needed = message.offset() + 1;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if needed > settled {
        cluster.await_settled(topic, PARTITION, needed)?;
    }
    read_settled(cluster)
}

fn key_of(message: &BorrowedMessage<'_>) -> Option<Key> {
    serde_json::from_slice(message.key()?).ok()
}
