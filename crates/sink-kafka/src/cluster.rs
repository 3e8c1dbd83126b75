//! Looks at topics, creates them and reads them. Every call blocks.

use std::{
    ffi::CString,
    ops::{ControlFlow, Range},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use deltatap_core::{Error, Result};
use futures::executor::block_on;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};

use crate::{
    client::{self, Listener, PATIENCE},
    config::Settings,
    errors::{ACL_REMEDY, cannot, code_of},
    native::{self, Topic},
    threads::DropLater,
};

/// Leaves a topic's partitions or replicas to the cluster.
pub(crate) const CLUSTER_DEFAULT: i32 = -1;

pub(crate) struct Cluster {
    pub(crate) settings: Arc<Settings>,
    pub(crate) committed: Reader,
    pub(crate) uncommitted: Reader,
    admin: DropLater<AdminClient<Listener>>,
}

pub(crate) struct TopicConfig {
    pub(crate) cleanup_policy: String,
    pub(crate) max_message_bytes: Option<usize>,
}

/// A consumer at one isolation level. For `read_committed`, a partition ends at its earliest open transaction.
pub(crate) struct Reader(DropLater<BaseConsumer<Listener>>);

/// Asks until there is an answer, or [`PATIENCE`] runs out.
pub(crate) fn wait_for<T>(mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        match ask()? {
            None if began.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(2) + began.elapsed() / 8),
            answer => return Ok(answer),
        }
    }
}

impl Cluster {
    pub(crate) fn connect(settings: &Arc<Settings>) -> Result<Self> {
        let reader = |isolation| client::create(settings, &settings.reader(isolation)).map(DropLater::new).map(Reader);
        let (committed, uncommitted) = (reader("read_committed")?, reader("read_uncommitted")?);
        let admin = DropLater::new(client::create(settings, &settings.admin())?);
        client::contact(committed.0.client(), || while committed.0.poll(Duration::from_millis(1)).is_some() {})?;
        Ok(Self { settings: settings.clone(), committed, uncommitted, admin })
    }

    pub(crate) fn describe(&self, topic: &str) -> Result<Option<Topic>> {
        match native::describe_topic(self.admin.inner(), topic, PATIENCE) {
            Ok(found) => Ok(Some(found)),
            Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition)) => Ok(None),
            Err(cause) => Err(cannot(&format!("look up the topic `{topic}`"), cause)),
        }
    }

    /// The settings of a topic that exists.
    pub(crate) fn config(&self, topic: &str) -> Result<TopicConfig> {
        let action = format!("read the settings of the topic `{topic}`");
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let replies = block_on(self.admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options));
        let replies = replies.map_err(|cause| cannot(&action, cause))?;
        let get = |name| replies.iter().flatten().find_map(|resource| resource.get(name)?.value.clone());
        // The wrapper drops the broker's reason for giving no settings.
        let refused = || Error::unauthorized(format!("cannot {action}")).help(ACL_REMEDY);
        Ok(TopicConfig {
            cleanup_policy: get("cleanup.policy").ok_or_else(refused)?,
            max_message_bytes: get("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
        })
    }

    /// Creates a topic unless it exists, and waits until it can be used.
    pub(crate) fn ensure(&self, topic: &str, partitions: i32, config: &[(&str, &str)]) -> Result<Topic> {
        if let Some(found) = self.describe(topic)? {
            return Ok(found);
        }
        let action = format!("create the topic `{topic}`");
        let replication = TopicReplication::Fixed(CLUSTER_DEFAULT);
        let new = NewTopic { name: topic, num_partitions: partitions, replication, config: config.to_vec() };
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let outcomes = block_on(self.admin.create_topics([&new], &options)).map_err(|cause| cannot(&action, cause))?;
        if let Some((_, code)) = outcomes.into_iter().find_map(Result::err)
            && code != Code::TopicAlreadyExists
        {
            return Err(cannot(&action, KafkaError::AdminOp(code)));
        }
        wait_for(|| self.describe(topic))?.ok_or_else(|| Error::transient(format!("cannot {action} in time")))
    }

    /// Waits until every transaction that began before `end` in a partition is committed or aborted.
    pub(crate) fn await_settled(&self, topic: &str, partition: i32, end: i64) -> Result<()> {
        let settled = wait_for(|| Ok((self.committed.offsets(topic, partition)?.end >= end).then_some(())))?;
        settled.ok_or_else(|| {
            Error::transient(format!("another writer's open transaction holds up reading the topic `{topic}`"))
                .help("it ends when that writer restarts or its `transaction.timeout.ms` passes")
        })
    }
}

impl Reader {
    pub(crate) fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>> {
        let action = format!("find the end of the topic `{topic}`");
        let offsets = wait_for(|| match self.0.fetch_watermarks(topic, partition, PATIENCE) {
            Ok((start, end)) => Ok(Some(start..end)),
            Err(cause) if awaits_leader(&cause) => {
                // Only for its effect: it replaces what the client remembers of the topic.
                drop(self.0.fetch_metadata(Some(topic), PATIENCE));
                Ok(None)
            }
            Err(cause) => Err(cannot(&action, cause)),
        })?;
        offsets.ok_or_else(|| Error::transient(format!("cannot {action}: partition {partition} has no leader")))
    }

    /// Visits a partition's messages from the start of `offsets` to at least its end, and says whether `visit` broke
    /// off. Silence is a fault, never the end.
    pub(crate) fn read(
        &self,
        topic: &str,
        partition: i32,
        offsets: Range<i64>,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<bool> {
        if offsets.is_empty() {
            return Ok(false);
        }
        let action = format!("read the topic `{topic}`");
        let failed = |cause| cannot(&action, cause);
        let name = CString::new(topic).expect("a topic's name has no NUL");
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Offset(offsets.start)).map_err(failed)?;
        self.0.assign(&assignment).map_err(failed)?;
        let broke_off = loop {
            match self.0.poll(PATIENCE) {
                Some(Ok(message)) if message.offset() >= offsets.end => break false,
                Some(Ok(message)) if visit(&message)?.is_break() => break true,
                Some(Ok(_)) => {}
                // A leader that has just taken over may report an end that is too early.
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    if native::fetched_end(self.0.client(), &name, partition) >= offsets.end {
                        break false;
                    }
                }
                Some(Err(cause)) if is_incidental(&cause) => {}
                Some(Err(cause)) => return Err(failed(cause)),
                None => return Err(Error::transient(format!("cannot {action}: the broker went silent"))),
            }
        };
        self.0.unassign().map_err(failed)?;
        Ok(broke_off)
    }
}

fn awaits_leader(error: &KafkaError) -> bool {
    use Code::*;
    matches!(
        code_of(error),
        Some(NotLeaderForPartition | LeaderNotAvailable | UnknownTopicOrPartition | UnknownTopic | UnknownPartition)
    )
}

/// The group is never used, and one failed address of several does not stop a read.
fn is_incidental(error: &KafkaError) -> bool {
    matches!(code_of(error), Some(Code::GroupAuthorizationFailed | Code::BrokerTransportFailure | Code::Resolve))
}
