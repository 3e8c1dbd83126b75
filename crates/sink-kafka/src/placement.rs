//! Keeps each key on its partition when a topic gains partitions.
//!
//! A key's partition is its hash modulo the number of partitions, so more partitions would move most keys. Order and
//! compaction both work within a partition: a moved key's new messages could be read before its old ones, and in a
//! mirror its old message would stay live for ever. A stream therefore stores the hash and the number that it began
//! with, and keeps to them until it is reset.

use deltatap_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{live_keys::LiveKeys, native, partitioner::KeyHash};

/// The rule that gives each key its partition: `hash` modulo `partitions`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub(crate) hash: KeyHash,
    pub(crate) partitions: i32,
}

impl Placement {
    pub(crate) fn partition(self, key: &[u8]) -> i32 {
        native::partition(self.hash, key, self.partitions)
    }

    /// Works out how the keys on a mirror's topic were placed, when its progress entry does not say.
    ///
    /// `self` has the configured hash and all of the topic's partitions, and is the answer if it fits `live_keys`.
    /// Otherwise fewer partitions are tried, and then the other hashes.
    pub(crate) fn or_inferred_from(self, live_keys: LiveKeys, topic: &str) -> Result<Self> {
        let others = [KeyHash::Murmur2, KeyHash::Crc32, KeyHash::Fnv1a].into_iter().filter(|hash| *hash != self.hash);
        let with_hash = |hash| (1..=self.partitions).rev().map(move |partitions| Self { hash, partitions });
        let mut fitting: Vec<_> = [self.hash].into_iter().chain(others).flat_map(with_hash).collect();
        // Only live keys count. A reload leaves tombstones wherever another producer had put its keys.
        live_keys.for_each(|key, partition| {
            fitting.retain(|placement| placement.partition(key) == partition);
            if fitting.is_empty() { Err(keys_moved(topic)) } else { Ok(()) }
        })?;
        Ok(fitting[0])
    }
}

fn keys_moved(topic: &str) -> Error {
    Error::failed(format!("keys have moved between the partitions of `{topic}`, so old rows may still be live there"))
        .help("run `deltatap reset`: the next run loads the topic again and leaves one live record for each row")
}
