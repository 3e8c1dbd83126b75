//! Finds out whether a topic has any committed message.
//!
//! Offsets alone cannot tell, because aborted messages and transaction markers have offsets too. The search remembers
//! how far it got, so asking again fetches no message twice.

use std::{collections::HashMap, ops::ControlFlow};

use deltatap_core::Result;
use rdkafka::Message;

use crate::{cluster::Cluster, native::TopicInfo};

#[derive(Default)]
pub(crate) struct MessageSearch {
    topic_id: String,
    /// The partition and offset of a committed message, once one is found.
    message_at: Option<(i32, i64)>,
    /// For each partition that had no such message, the offset up to which it was searched.
    searched: HashMap<i32, i64>,
}

impl MessageSearch {
    pub(crate) fn finds_any(&mut self, cluster: &Cluster<'_>, topic: &TopicInfo) -> Result<bool> {
        if self.topic_id != topic.id {
            *self = Self { topic_id: topic.id.clone(), ..Self::default() };
        }
        let name = &cluster.settings.topic;
        let offsets_of = |partition| cluster.clients.committed.offsets(name, partition);
        if let Some((partition, offset)) = self.message_at
            && offsets_of(partition)?.contains(&offset)
        {
            return Ok(true);
        }
        self.message_at = None;
        let mut reader = None;
        for partition in 0..topic.partitions {
            let mut offsets = offsets_of(partition)?;
            if let Some(&searched) = self.searched.get(&partition).filter(|searched| **searched <= offsets.end) {
                offsets.start = offsets.start.max(searched);
            }
            if offsets.is_empty() {
                continue;
            }
            let has_message = cluster.data_reader(&mut reader)?.read(name, partition, offsets.clone(), |message| {
                self.message_at = Some((partition, message.offset()));
                Ok(ControlFlow::Break(()))
            })?;
            if has_message {
                return Ok(true);
            }
            self.searched.insert(partition, offsets.end);
        }
        Ok(false)
    }
}
