//! Finds the keys that are live on a topic, in bounded memory. A key is live on a partition if its latest message
//! there is not a tombstone.
//!
//! A mirror's reload sends a tombstone for each live key that its rows do not replace. A row replaces a key only on the
//! partition that the row goes to.

use deltatap_core::Result;
use deltatap_sort::{SORT_MEMORY, Sorter};
use rdkafka::Message;

/// Each message is sorted as `key length | key | partition | inverted offset | is live`. The offset is inverted so that
/// a key's latest message sorts first. This is the size of the last two fields.
const TAIL: usize = 8 + 1;

pub(crate) struct LiveKeys(Sorter);

impl LiveKeys {
    pub(crate) fn new() -> Self {
        Self(Sorter::new(SORT_MEMORY))
    }

    /// Adds a message that was read from the topic.
    pub(crate) fn add(&mut self, message: &impl Message) -> Result<()> {
        match message.key() {
            Some(key) => self.push(key, message.partition(), message.offset(), message.payload().is_some()),
            None => Ok(()),
        }
    }

    /// Leaves out a key, because a row of the reload replaces it. The row counts as the key's latest message.
    pub(crate) fn replace(&mut self, key: &[u8], partition: i32) -> Result<()> {
        self.push(key, partition, i64::MAX, false)
    }

    /// Visits each live key that was not replaced, with its partition.
    pub(crate) fn for_each(self, mut visit: impl FnMut(&[u8], i32) -> Result<()>) -> Result<()> {
        let mut sorted = self.0.finish()?;
        let mut previous = Vec::new();
        while let Some(entry) = sorted.next_record()? {
            let (key_and_partition, tail) = entry.split_at(entry.len() - TAIL);
            if key_and_partition == previous {
                continue;
            }
            key_and_partition.clone_into(&mut previous);
            if tail[TAIL - 1] == 1 {
                let (sized_key, partition) =
                    key_and_partition.split_last_chunk().expect("the partition comes after the key");
                visit(&sized_key[4..], i32::from_be_bytes(*partition))?;
            }
        }
        Ok(())
    }

    fn push(&mut self, key: &[u8], partition: i32, offset: i64, is_live: bool) -> Result<()> {
        let size = (key.len() as u32).to_be_bytes();
        self.0.push(&[&size, key, &partition.to_be_bytes(), &(!offset).to_be_bytes(), &[is_live.into()]])
    }
}
