//! Remembers what has been read of the progress topic, so that the next read need only fetch what is new.
//!
//! It holds only *settled* messages: those that were committed and lie before the topic's earliest open transaction.

use std::{collections::HashMap, ops::ControlFlow, sync::Mutex, time::Instant};

use deltatap_core::{Result, StreamId};
use rdkafka::{
    Message,
    message::{BorrowedMessage, OwnedMessage},
};

use crate::{
    config::KafkaSettings,
    progress::{PARTITION, ProgressEntries, ProgressEntry, ProgressKey},
    reader::PartitionReader,
};

#[derive(Default)]
pub(crate) struct ProgressCache(Mutex<LatestEntries>);

#[derive(Default)]
struct LatestEntries {
    /// Each stream's latest entry, as JSON. It is parsed only when a sink of that topic asks.
    by_topic: HashMap<String, HashMap<StreamId, Vec<u8>>>,
    last_message: Option<OwnedMessage>,
    /// Nothing that had settled by this time is missing.
    as_of: Option<Instant>,
}

impl ProgressCache {
    /// The settled entries of the streams into the sink's topic. `committed` must be a `read_committed` reader.
    pub(crate) fn read(&self, committed: &PartitionReader, settings: &KafkaSettings) -> Result<ProgressEntries> {
        let asked = Instant::now();
        let mut latest = self.0.lock().unwrap();
        // Streams that waited for the lock together are served by one read.
        if latest.as_of.is_none_or(|time| time <= asked) {
            latest.catch_up(committed, &settings.progress_topic)?;
        }
        let ours = latest.by_topic.get(&settings.topic).into_iter().flatten();
        ours.map(|(stream, json)| Ok((stream.clone(), ProgressEntry::from_json(json)?))).collect()
    }
}

impl LatestEntries {
    /// Reads on from the last message. If that message is gone or differs, the topic was compacted, cut back or made
    /// again, and so it is read from its start.
    fn catch_up(&mut self, reader: &PartitionReader, topic: &str) -> Result<()> {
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
        if let Some(ProgressKey { topic, stream }) = ProgressKey::of(message) {
            let streams = self.by_topic.entry(topic).or_default();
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
