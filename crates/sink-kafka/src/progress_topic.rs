//! Creates, checks and reads the topic that holds positions. Every call blocks.

use std::ops::ControlFlow;

use deltatap_core::{Error, ErrorKind, Result};
use rdkafka::{
    Message,
    admin::{NewTopic, TopicReplication},
};
use tracing::warn;

use crate::{
    cluster::{Cluster, new_topic},
    native::TopicInfo,
    progress::{PARTITION, ProgressEntries, ProgressKey},
};

/// Only closed segments are compacted, so small ones keep the topic quick to read. Hosted clusters may refuse smaller
/// ones.
const CONFIG: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "52428800"), ("segment.ms", "14400000")];

/// Creates the progress topic if it is missing, and checks it.
pub(crate) fn ensure(cluster: &Cluster<'_>) -> Result<()> {
    let topic = match cluster.describe(&cluster.settings.progress_topic)? {
        Some(topic) => topic,
        None => create(cluster)?,
    };
    check(cluster, &topic)
}

/// Losing a broker must not lose positions while it spares the messages. So the progress topic gets as many replicas as
/// the sink's topic has. If that topic is yet to be created, both get the cluster's default.
fn create(cluster: &Cluster<'_>) -> Result<TopicInfo> {
    let settings = cluster.settings;
    let by_default = || NewTopic { num_partitions: 1, config: CONFIG.into(), ..new_topic(&settings.progress_topic) };
    let Some(data) = cluster.describe(&settings.topic)?.filter(|data| data.replicas > 1) else {
        return cluster.ensure(&by_default());
    };
    let in_sync = cluster.config(&settings.topic)?.min_insync_replicas;
    let mut alike = NewTopic { replication: TopicReplication::Fixed(data.replicas), ..by_default() };
    alike.config.extend(in_sync.as_deref().map(|count| ("min.insync.replicas", count)));
    match cluster.ensure(&alike) {
        // A hosted cluster may allow nothing but its own replication.
        Err(error) if error.kind() == ErrorKind::Config => cluster.ensure(&by_default()),
        outcome => outcome,
    }
}

/// Refuses a progress topic that would forget entries.
pub(crate) fn check(cluster: &Cluster<'_>, topic: &TopicInfo) -> Result<()> {
    let name = &cluster.settings.progress_topic;
    let data_name = &cluster.settings.topic;
    let policy = cluster.config(name)?.cleanup_policy;
    if policy != "compact" {
        return Err(Error::config(format!("the progress topic `{name}` has cleanup.policy={policy}"))
            .help("set its `cleanup.policy` to `compact` alone, so that positions never expire"));
    }
    if cluster.describe(data_name)?.is_some_and(|data| data.replicas > topic.replicas) {
        cluster.shared.warn_of_replicas_once(|| {
            warn!("`{name}` has fewer replicas than `{data_name}`; add some, or losing a broker may stop the stream");
        });
    }
    Ok(())
}

/// The entries that lie before the earliest open transaction. This never waits, but may miss later commits.
pub(crate) fn read_settled(cluster: &Cluster<'_>) -> Result<ProgressEntries> {
    cluster.shared.progress_cache().read(&cluster.clients.committed, cluster.settings)
}

/// Every entry that was committed before this call, for the streams into the sink's topic.
///
/// An open transaction hides all later messages from a `read_committed` reader. This waits for it to end only if a
/// hidden message is about the sink's topic, so a stuck stream of another topic usually delays nobody.
pub(crate) fn read_all(cluster: &Cluster<'_>) -> Result<ProgressEntries> {
    let topic = &cluster.settings.progress_topic;
    let clients = &cluster.clients;
    let end = clients.uncommitted.offsets(topic, PARTITION)?.end;
    let settled = clients.committed.offsets(topic, PARTITION)?.end;
    let mut needed = settled;
    clients.uncommitted.read(topic, PARTITION, settled..end, |message| {
        if ProgressKey::of(message).is_some_and(|key| key.topic == cluster.settings.topic) {
            needed = message.offset() + 1;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if needed > settled {
        cluster.await_settled(topic, PARTITION, needed)?;
    }
    read_settled(cluster)
}
