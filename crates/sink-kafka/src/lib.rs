//! Delivers micro-batches to a Kafka topic, exactly once for `read_committed` consumers.
//!
//! Invariant: messages and the stream's record on the progress topic share one transaction. Each stream has one
//! transactional id, so the broker lets only its latest writer commit, and that writer read the record after the
//! earlier ones were shut out.

mod client;
mod cluster;
mod config;
mod descriptors;
mod errors;
mod first_message;
mod messages;
mod native;
mod placement;
mod progress;
mod progress_topic;
mod reader;
mod session;
mod shared;
mod sink;
mod stale_keys;
mod target;
mod threads;
mod timeout;
mod transaction;
mod writer;

use std::sync::Arc;

use deltatap_core::{Context, Result, Sink, SinkFactory};

use crate::{config::KafkaConfig, sink::Kafka, target::Target};

/// Makes the sinks of `type: kafka`.
#[derive(Debug, Default)]
pub struct KafkaFactory;

impl SinkFactory for KafkaFactory {
    const KIND: &'static str = "kafka";
    type Config = KafkaConfig;

    fn build(&self, config: KafkaConfig, context: &Context) -> Result<Arc<dyn Sink>> {
        native::keep_openssl_at_exit();
        let settings = config.validate(context)?;
        Ok(Arc::new(Kafka(Arc::new(Target::new(settings)))))
    }
}
