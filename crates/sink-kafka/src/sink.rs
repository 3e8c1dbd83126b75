//! Checks a topic, reads a stream's progress and takes the stream over.

use std::{ops::ControlFlow, sync::Arc};

use async_trait::async_trait;
use deltatap_core::{Capabilities, Epoch, Error, Layout, Mode, Result, Sink, StreamId, TargetState, Writer};

use crate::{
    cluster::Cluster,
    config::Settings,
    messages::Encoder,
    native::Topic,
    progress::{self, Key, Record, Records},
    threads::blocking,
    transaction::Producer,
    writer::{KafkaWriter, check_topic},
};

pub(crate) struct Kafka(pub(crate) Arc<Settings>);

#[async_trait]
impl Sink for Kafka {
    fn target(&self) -> String {
        format!("the topic {} at {}", self.0.topic, self.0.brokers)
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Changes, Mode::Append, Mode::Mirror];
        Capabilities { modes, default_mode: Mode::Changes, holds_position: true, ordered: true }
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        let (settings, mode, encoder) = (self.0.clone(), layout.mode, Encoder::new(&self.0, layout, "")?);
        blocking(move || {
            let (cluster, mut steps) = (Cluster::connect(&settings)?, Vec::new());
            match cluster.describe(&settings.progress_topic)? {
                Some(_) => progress::check_topic(&cluster)?,
                None => steps.push(format!("create the compacted topic {}", settings.progress_topic)),
            }
            match cluster.describe(&settings.topic)? {
                Some(_) => check_topic(&cluster, mode, &encoder)?,
                None if mode == Mode::Mirror => steps.push(format!("create the compacted topic {}", settings.topic)),
                None => steps.push(format!("create the topic {}", settings.topic)),
            }
            Ok(steps)
        })
        .await
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        let (settings, stream) = (self.0.clone(), stream.clone());
        blocking(move || {
            let cluster = Cluster::connect(&settings)?;
            let mut records = match cluster.describe(&settings.progress_topic)? {
                Some(_) => progress::read_all(&cluster)?,
                None => Records::new(),
            };
            let ours = records.remove(&stream).unwrap_or_default();
            target_state(&cluster, cluster.describe(&settings.topic)?.as_ref(), &ours, records)
        })
        .await
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let (settings, key) = (self.0.clone(), Key { topic: self.0.topic.clone(), stream: stream.clone() });
        blocking(move || open(&settings, key, epoch)).await
    }
}

fn open(settings: &Arc<Settings>, key: Key, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
    let claim = |records: &mut Records| {
        let mut ours = records.remove(&key.stream).unwrap_or_default();
        if std::mem::replace(&mut ours.epoch, epoch) > epoch { Err(Error::replaced()) } else { Ok(ours) }
    };
    let cluster = Cluster::connect(settings)?;
    cluster.ensure(&settings.progress_topic, 1, &progress::TOPIC_CONFIG)?;
    progress::check_topic(&cluster)?;
    // This first look spares a newer process from being fenced. It cannot wait for open transactions, because one may
    // be this stream's own, which only the takeover ends.
    claim(&mut progress::read_settled(&cluster)?)?;

    let topic = cluster.describe(&settings.topic)?;
    let limit = if topic.is_some() { cluster.config(&settings.topic)?.max_message_bytes } else { None };
    let producer = Producer::take_over(settings, &key, limit)?;
    let mut records = progress::read_all(&cluster)?;
    let ours = claim(&mut records)?;
    producer.begin()?;
    producer.commit(&ours)?;
    let state = target_state(&cluster, topic.as_ref(), &ours, records)?;
    Ok((Box::new(KafkaWriter::new(settings.clone(), key.stream.table, producer, ours, topic)), state))
}

fn target_state(cluster: &Cluster, topic: Option<&Topic>, ours: &Record, others: Records) -> Result<TargetState> {
    let is_gone = |record: &Record| record.topic_id.as_ref().is_some_and(|id| topic.is_none_or(|now| now.id != *id));
    let others = others.into_iter().filter(|(_, record)| !is_gone(record));
    Ok(TargetState {
        epoch: ours.epoch,
        position: ours.position.clone(),
        target_gone: is_gone(ours),
        has_rows: topic.map_or(Ok(false), |topic| has_messages(cluster, topic))?,
        others: others.filter_map(|(id, record)| Some((id, record.position?))).collect(),
    })
}

/// Offsets cannot tell, because aborted messages and transaction markers have them too.
fn has_messages(cluster: &Cluster, topic: &Topic) -> Result<bool> {
    let (name, reader) = (&cluster.settings.topic, &cluster.committed);
    for partition in 0..topic.partitions {
        if reader.read(name, partition, reader.offsets(name, partition)?, |_| Ok(ControlFlow::Break(())))? {
            return Ok(true);
        }
    }
    Ok(false)
}
