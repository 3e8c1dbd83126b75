//! Checks a topic, reads a stream's progress and takes the stream over.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Capabilities, Epoch, Fence, Layout, Mode, Result, Sink, StreamId, TargetState, Writer};

use crate::{
    cluster::Cluster,
    messages::Encoder,
    progress::{self, Key, Records},
    progress_topic,
    session::Session,
    target::{Target, check_cleanup},
    threads::blocking,
    writer::KafkaWriter,
};

pub(crate) struct Kafka(pub(crate) Arc<Target>);

#[async_trait]
impl Sink for Kafka {
    fn target(&self) -> String {
        format!("the topic {} at {}", self.0.settings.topic, self.0.settings.brokers)
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Changes, Mode::Append, Mode::Mirror];
        Capabilities { modes, default_mode: Mode::Changes, holds_position: true, ordered: true, batch_interval: None }
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        let (target, encoder) = (self.0.clone(), Encoder::new(&self.0.settings, layout, "")?);
        blocking(move || target.with_cluster(|cluster| check(cluster, &encoder))).await
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        let (target, stream) = (self.0.clone(), stream.clone());
        blocking(move || target.with_cluster(|cluster| inspect(&target, cluster, &stream))).await
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let (target, settings) = (self.0.clone(), self.0.settings.clone());
        let key = Key { topic: settings.topic.clone(), stream: stream.clone() };
        let (session, state) = blocking(move || Session::open(&target, key, Fence::new(epoch))).await?;
        Ok((Box::new(KafkaWriter::new(settings, stream.table.clone(), session)), state))
    }
}

fn check(cluster: &Cluster<'_>, encoder: &Encoder) -> Result<Vec<String>> {
    let (settings, mut steps) = (cluster.settings, Vec::new());
    match cluster.describe(&settings.progress_topic)? {
        Some(topic) => progress_topic::check(cluster, &topic)?,
        None => steps.push(format!("create the compacted topic {}", settings.progress_topic)),
    }
    match cluster.describe(&settings.topic)? {
        Some(_) => check_cleanup(cluster, encoder)?,
        None if encoder.mode() == Mode::Mirror => steps.push(format!("create the compacted topic {}", settings.topic)),
        None => steps.push(format!("create the topic {}", settings.topic)),
    }
    Ok(steps)
}

fn inspect(target: &Target, cluster: &Cluster<'_>, stream: &StreamId) -> Result<TargetState> {
    let mut records = match cluster.describe(&cluster.settings.progress_topic)? {
        Some(_) => progress::read_all(cluster)?,
        None => Records::new(),
    };
    let ours = records.remove(stream).unwrap_or_default();
    let topic = target.describe(cluster, &ours, &records)?;
    target.state(cluster, topic.as_ref(), &ours, records)
}
