//! Posts micro-batches to an HTTP endpoint, in order and at least once.
//!
//! An endpoint cannot take a request back, so requests are sent while a batch is staged, and it holds no position:
//! after a crash the batch is sent again, as the same requests with the same `Idempotency-Key`s.

mod bodies;
mod config;
mod endpoint;

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{
    Advance, Capabilities, Context, Epoch, Layout, MicroBatch, Mode, Options, Result, Sink, SinkFactory, Staged,
    StreamId, TargetState, Writer,
};
use futures::TryStreamExt;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    bodies::{Framing, bodies},
    config::HttpConfig,
    endpoint::Endpoint,
};

/// Makes the sinks of `type: http`.
#[derive(Debug, Default)]
pub struct HttpFactory;

impl SinkFactory for HttpFactory {
    fn kind(&self) -> &'static str {
        "http"
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        HttpConfig::json_schema(generator)
    }

    fn build(&self, options: Options, context: &Context) -> Result<Arc<dyn Sink>> {
        let config: HttpConfig = options.parse()?;
        let endpoint = Endpoint::new(config.url()?, config.headers()?, context)?;
        Ok(Arc::new(Http { endpoint, framing: config.framing() }))
    }
}

#[derive(Clone)]
struct Http {
    endpoint: Endpoint,
    framing: Framing,
}

#[async_trait]
impl Sink for Http {
    fn target(&self) -> String {
        self.endpoint.origin()
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Changes, Mode::Append];
        Capabilities { modes, default_mode: Mode::Changes, holds_position: false, ordered: true }
    }

    /// Sends nothing, since any request to a webhook may set something off.
    async fn check(&self, _: &Layout) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn inspect(&self, _: &StreamId) -> Result<TargetState> {
        Ok(TargetState::default())
    }

    async fn open(&self, _: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        Ok((Box::new(self.clone()), TargetState { epoch, ..TargetState::default() }))
    }
}

#[async_trait]
impl Writer for Http {
    async fn prepare(&mut self, _: &Layout) -> Result<()> {
        Ok(())
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        bodies(batch, self.framing).try_for_each(|body| self.endpoint.post(body)).await?;
        Ok(Box::new(Posted))
    }

    async fn advance(&self, _: Advance) -> Result<()> {
        Ok(())
    }
}

/// A batch whose every request was accepted.
struct Posted;

#[async_trait]
impl Staged for Posted {
    async fn commit(self: Box<Self>, _: Advance) -> Result<()> {
        Ok(())
    }
}
