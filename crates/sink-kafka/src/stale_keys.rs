//! Finds the keys that are live on a topic and absent from the rows that replace them, in bounded memory.

use std::ops::ControlFlow;

use deltatap_core::Result;
use deltatap_sort::{SORT_MEMORY, Sorter};
use rdkafka::Message;

use crate::cluster::Cluster;

/// What follows the key in a record: the partition plus one (or zero for a key that is kept), the inverted offset so
/// that the latest message sorts first, and whether it has a value.
const TAIL: usize = 4 + 8 + 1;

pub(crate) struct StaleKeys(Sorter);

impl StaleKeys {
    /// Starts with every live key of the sink's topic.
    pub(crate) fn read(cluster: &Cluster, partitions: i32) -> Result<Self> {
        let (topic, mut keys) = (&cluster.settings.topic, Self(Sorter::new(SORT_MEMORY)));
        for partition in 0..partitions {
            let offsets = cluster.uncommitted.offsets(topic, partition)?;
            cluster.await_settled(topic, partition, offsets.end)?;
            cluster.committed.read(topic, partition, offsets, |message| {
                if let Some(key) = message.key() {
                    keys.push(key, partition + 1, message.offset(), message.payload().is_some())?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(keys)
    }

    pub(crate) fn keep(&mut self, key: &[u8]) -> Result<()> {
        self.push(key, 0, 0, false)
    }

    /// Visits each key that was not kept, with the partition that it is live in.
    pub(crate) fn for_each(self, mut visit: impl FnMut(&[u8], i32) -> Result<()>) -> Result<()> {
        let mut sorted = self.0.finish()?;
        let (mut last_key, mut last_place) = (Vec::new(), 0);
        while let Some(record) = sorted.next_record()? {
            let (sized_key, tail) = record.split_at(record.len() - TAIL);
            let place = i32::from_be_bytes(*tail.first_chunk().expect("the tail starts with a partition"));
            if sized_key == last_key && (last_place == 0 || last_place == place) {
                continue;
            }
            sized_key.clone_into(&mut last_key);
            last_place = place;
            if tail[TAIL - 1] == 1 {
                visit(&sized_key[4..], place - 1)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, key: &[u8], place: i32, offset: i64, is_live: bool) -> Result<()> {
        let size = (key.len() as u32).to_be_bytes();
        self.0.push(&[&size, key, &place.to_be_bytes(), &(!offset).to_be_bytes(), &[is_live.into()]])
    }
}
