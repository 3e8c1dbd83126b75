//! What librdkafka's `partitioner` property asks for.

use serde::{Deserialize, Serialize};

/// The function that turns a message's key into a partition. Progress entries store it by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyHash {
    Murmur2,
    Crc32,
    Fnv1a,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Partitioner {
    /// `None` if every message goes to a random partition.
    pub(crate) hash: Option<KeyHash>,
    /// Whether messages with no key go to random partitions. The user has then given up order, so the stream starts
    /// using new partitions as soon as the topic gains them. A mirror still does not.
    pub(crate) gives_up_order: bool,
}

impl Partitioner {
    pub(crate) fn named(name: &str) -> Self {
        let hash = match name.trim_end_matches("_random") {
            "murmur2" => Some(KeyHash::Murmur2),
            "consistent" => Some(KeyHash::Crc32),
            "fnv1a" => Some(KeyHash::Fnv1a),
            _ => None,
        };
        Self { hash, gives_up_order: name.ends_with("random") }
    }
}
