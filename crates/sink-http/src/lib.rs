//! Posts micro-batches to an HTTP endpoint, in order and at least once.
//!
//! A batch that is replayed goes as the same requests, with the same `Idempotency-Key`s.

mod bodies;
mod config;
mod endpoint;

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Context, MicroBatch, Options, Outlet, Result, Sink, SinkFactory};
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
        Ok(Http { endpoint, framing: config.framing() }.into_sink())
    }
}

struct Http {
    endpoint: Endpoint,
    framing: Framing,
}

#[async_trait]
impl Outlet for Http {
    fn target(&self) -> String {
        self.endpoint.origin()
    }

    async fn send(&self, batch: MicroBatch) -> Result<()> {
        bodies(batch, self.framing).try_for_each(|body| self.endpoint.post(body)).await
    }
}
