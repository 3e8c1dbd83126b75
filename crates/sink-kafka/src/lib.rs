//! Delivers micro-batches to a Kafka topic, exactly once for `read_committed` consumers.
//!
//! A stream's epoch and position are its *progress entry*, a message on a separate, compacted *progress topic*.
//!
//! Invariant: a batch's messages and the new progress entry share one transaction. Each stream has one transactional
//! id, so the broker lets only the stream's latest producer commit. That producer's writer reads the entry after the
//! earlier ones are shut out, so the entry cannot change behind it, and the [`Fence`](deltatap_core::Fence) can be
//! checked against the copy in memory.
//!
//! To follow a batch, read `sink`, `writer`, `session` and `producer`, in that order.

mod client;
mod cluster;
mod config;
mod descriptors;
mod errors;
mod live_keys;
mod message_search;
mod messages;
mod native;
mod partitioner;
mod placement;
mod producer;
mod producer_slot;
mod progress;
mod progress_cache;
mod progress_topic;
mod reader;
mod session;
mod shared_clients;
mod sink;
mod target;
mod threads;
mod timeout;
mod writer;

use std::sync::Arc;

use deltatap_core::{Context, Result, Sink, SinkFactory};

use crate::{config::KafkaConfig, sink::KafkaSink};

/// Makes the sinks of `type: kafka`.
#[derive(Debug, Default)]
pub struct KafkaFactory;

impl SinkFactory for KafkaFactory {
    const KIND: &'static str = "kafka";
    type Config = KafkaConfig;

    fn build(&self, config: KafkaConfig, context: &Context) -> Result<Arc<dyn Sink>> {
        native::keep_openssl_at_exit();
        let settings = config.validate(context)?;
        Ok(Arc::new(KafkaSink::new(settings)))
    }
}
