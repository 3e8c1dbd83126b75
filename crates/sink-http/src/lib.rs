//! Posts micro-batches to an HTTP endpoint, in order and at least once.
//!
//! A batch that is replayed goes as the same requests, with the same `Idempotency-Key`s.

mod bodies;
mod config;
mod endpoint;

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Context, MicroBatch, Options, Outlet, Result, Sink, SinkFactory};
use deltatap_format::JsonRows;
use futures::TryStreamExt;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    bodies::{Bodies, Framing},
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

    async fn send(&self, mut batch: MicroBatch) -> Result<()> {
        let mut bodies = Bodies::new(self.framing);
        while let Some(rows) = batch.rows.try_next().await? {
            let json = JsonRows::new(&rows)?;
            for row in 0..rows.num_rows() {
                if let Some(body) = bodies.push(&json, row) {
                    self.endpoint.post(&batch.id, body).await?;
                }
            }
        }
        if let Some(body) = bodies.take() {
            self.endpoint.post(&batch.id, body).await?;
        }
        Ok(())
    }
}
