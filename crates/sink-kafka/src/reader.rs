//! Reads ranges of a topic's partitions. Every call blocks.

use std::{
    ffi::CString,
    ops::{ControlFlow, Range},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use deltatap_core::{Error, Result};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};

use crate::{
    client::{self, ClientEvents, PATIENCE, wait_for},
    config::KafkaSettings,
    descriptors::DescriptorAllowance,
    errors::{cannot, code_of},
    native,
    threads::DropLater,
};

/// A consumer fetches aborted messages and drops them without a sign. On a slow link that may go on for long.
const LONGEST_SILENCE_IN_DATA: Duration = Duration::from_secs(900);

/// A consumer at one isolation level. For `read_committed`, a partition ends at its earliest open transaction.
pub(crate) struct PartitionReader {
    open: DropLater<OpenConsumer>,
    /// Held during a read, since a consumer has one assignment.
    turn: Mutex<()>,
    longest_silence: Duration,
}

struct OpenConsumer {
    consumer: BaseConsumer<ClientEvents>,
    /// It comes last, so that it is given back after the consumer has closed.
    _allowance: Option<DescriptorAllowance>,
}

impl PartitionReader {
    pub(crate) fn committed(settings: &Arc<KafkaSettings>) -> Result<Self> {
        Self::new(settings, "read_committed", None)
    }

    pub(crate) fn uncommitted(settings: &Arc<KafkaSettings>) -> Result<Self> {
        Self::new(settings, "read_uncommitted", None)
    }

    /// A reader for the sink's topic. It is not shared, so its long reads hold up no other stream.
    pub(crate) fn of_data(settings: &Arc<KafkaSettings>, allowance: DescriptorAllowance) -> Result<Self> {
        let reader = Self::new(settings, "read_committed", Some(allowance))?;
        reader.contact()?;
        Ok(Self { longest_silence: LONGEST_SILENCE_IN_DATA, ..reader })
    }

    fn new(settings: &Arc<KafkaSettings>, isolation: &str, allowance: Option<DescriptorAllowance>) -> Result<Self> {
        let open =
            OpenConsumer { consumer: client::create(settings, &settings.reader(isolation))?, _allowance: allowance };
        Ok(Self { open: DropLater::new(open), turn: Mutex::default(), longest_silence: PATIENCE })
    }

    /// Waits until a broker answers, and returns how many brokers the cluster has.
    pub(crate) fn contact(&self) -> Result<usize> {
        client::contact(self.open.consumer.client(), || self.take_old_events())
    }

    fn take_old_events(&self) {
        while self.open.consumer.poll(Duration::from_millis(1)).is_some() {}
    }

    /// The offsets at which a partition now starts and ends.
    pub(crate) fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>> {
        let consumer = &self.open.consumer;
        let action = format!("find the end of the topic `{topic}`");
        let offsets = wait_for(|| match consumer.fetch_watermarks(topic, partition, PATIENCE) {
            Ok((start, end)) => Ok(Some(start..end)),
            Err(cause) if awaits_leader(&cause) => {
                // This refreshes what the client remembers of the topic. The answer itself is not needed.
                drop(consumer.fetch_metadata(Some(topic), PATIENCE));
                Ok(None)
            }
            Err(cause) => Err(cannot(&action, cause)),
        })?;
        offsets.ok_or_else(|| Error::transient(format!("cannot {action}: partition {partition} has no leader")))
    }

    /// Visits a partition's messages from the start of `offsets` to its end, and says whether `visit` broke off.
    /// If the broker goes silent, that is an error. It is never taken for the end of the partition.
    pub(crate) fn read(
        &self,
        topic: &str,
        partition: i32,
        offsets: Range<i64>,
        visit: impl FnMut(&BorrowedMessage<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<bool> {
        if offsets.is_empty() {
            return Ok(false);
        }
        let _turn = self.turn.lock().unwrap();
        // A connection that broke since the last read says nothing about this one.
        self.take_old_events();
        let failed = |cause| cannot_read(topic, cause);
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Offset(offsets.start)).map_err(failed)?;
        self.open.consumer.assign(&assignment).map_err(failed)?;
        let broke_off = self.read_assigned(topic, partition, offsets.end, visit);
        self.open.consumer.unassign().map_err(failed)?;
        broke_off
    }

    fn read_assigned(
        &self,
        topic: &str,
        partition: i32,
        end: i64,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<bool> {
        let consumer = &self.open.consumer;
        let name = CString::new(topic).expect("a topic's name has no NUL");
        let mut silent_since = None;
        loop {
            let Some(event) = consumer.poll(PATIENCE) else {
                if PATIENCE + silent_since.get_or_insert_with(Instant::now).elapsed() >= self.longest_silence {
                    return Err(Error::transient(format!("cannot read the topic `{topic}`: the broker went silent")));
                }
                // Only a broker that still answers is worth waiting for.
                self.offsets(topic, partition)?;
                continue;
            };
            silent_since = None;
            match event {
                Ok(message) if message.offset() >= end => return Ok(false),
                Ok(message) if visit(&message)?.is_break() => return Ok(true),
                Ok(_) => {}
                // A leader that has just taken over may report an end that is too early.
                Err(KafkaError::PartitionEOF(_)) => {
                    if native::fetched_end(consumer.client(), &name, partition) >= end {
                        return Ok(false);
                    }
                }
                Err(cause) if is_incidental(&cause) => {}
                Err(cause) => return Err(cannot_read(topic, cause)),
            }
        }
    }
}

fn cannot_read(topic: &str, cause: KafkaError) -> Error {
    cannot(&format!("read the topic `{topic}`"), cause)
}

fn awaits_leader(error: &KafkaError) -> bool {
    use Code::*;
    matches!(
        code_of(error),
        Some(NotLeaderForPartition | LeaderNotAvailable | UnknownTopicOrPartition | UnknownTopic | UnknownPartition)
    )
}

/// Whether a read can go on despite `error`. The consumer group is never used, and a broker may have other addresses.
fn is_incidental(error: &KafkaError) -> bool {
    matches!(code_of(error), Some(Code::GroupAuthorizationFailed | Code::BrokerTransportFailure | Code::Resolve))
}
