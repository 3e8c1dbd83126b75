//! Sends HTTP requests, and retries those that fail for a transient reason.

use std::time::Duration;

use bytes::Bytes;
use deltatap_net::{Backoff, retry_after};
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;

use crate::{Error, MAX_LINE_BYTES, Result, Secret};

const MAX_ERROR_BYTES: usize = 64 << 10;

/// How a call retries transient failures. Delays double and are jittered, and a longer `Retry-After` is obeyed.
#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy {
    /// Attempts after the first.
    pub retries: u32,
    pub first_delay: Duration,
    pub longest_delay: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { retries: 5, first_delay: Duration::from_millis(100), longest_delay: Duration::from_secs(10) }
    }
}

/// The retries that one call has left.
pub(crate) struct Retries {
    allowed: u32,
    backoff: Backoff,
}

impl Retries {
    /// Waits until the next attempt is due, or returns `error` if it is not transient or no retries are left.
    pub(crate) async fn wait(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() || self.backoff.failures() >= self.allowed {
            return Err(error);
        }
        let delay = self.backoff.next_delay(error.retry_after());
        tracing::debug!(%error, ?delay, "retrying");
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

pub(crate) struct Transport {
    pub http: reqwest::Client,
    pub retry: RetryPolicy,
}

impl Transport {
    pub(crate) fn retries(&self) -> Retries {
        Retries { allowed: self.retry.retries, backoff: Backoff::new(self.retry.first_delay, self.retry.longest_delay) }
    }

    pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let mut retries = self.retries();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => retries.wait(error).await?,
            }
        }
    }

    /// Sends a request once. A status that is not a success becomes an error, which names `peer` and holds none of
    /// the `secrets`.
    pub(crate) async fn send(
        &self,
        request: RequestBuilder,
        peer: &str,
        secrets: &[Secret],
    ) -> Result<IncomingResponse> {
        let answer = IncomingResponse::to(request).await?;
        let status = answer.response.status();
        if status.is_success() {
            return Ok(answer);
        }
        let delay = retry_after(answer.response.headers());
        let body = answer.bytes(MAX_ERROR_BYTES).await.unwrap_or_default();
        Err(Error::answered(peer, status.as_u16(), &String::from_utf8_lossy(&body), secrets).after(delay))
    }
}

/// A response whose body is still to be read.
pub(crate) struct IncomingResponse {
    pub response: Response,
}

impl IncomingResponse {
    /// Sends a request once, and returns the response whatever its status is.
    pub(crate) async fn to(request: RequestBuilder) -> Result<Self> {
        Ok(Self { response: request.send().await.map_err(Error::from_http)? })
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>> {
        self.response.chunk().await.map_err(Error::from_http)
    }

    pub(crate) async fn json<T: DeserializeOwned>(self) -> Result<T> {
        parse_json(&self.bytes(MAX_LINE_BYTES).await?)
    }

    pub(crate) async fn bytes(mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                return Err(Error::protocol(format!("it is longer than {} MiB", limit.div_ceil(1 << 20))));
            }
        }
        Ok(body)
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text)
        .map_err(|error| if error.is_eof() { Error::cut_short() } else { Error::protocol(error) })
}
