//! Sends one request until it is accepted, and says what a refusal means.

use std::time::Duration;

use deltatap_core::{Context, Error, ErrorKind, Result};
use deltatap_net::{Backoff, SetupError, http_client_builder, is_untrusted, retry_after};
use reqwest::{
    Client, StatusCode, Url,
    header::{HeaderMap, HeaderName},
    redirect::{Attempt, Policy},
};
use tracing::warn;

use crate::bodies::Body;

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));

/// Giving up makes the runtime replay the batch. That repeats nothing at its first request, and brings a fault to
/// light early. Later requests hold out for a minute or so.
const FIRST_RETRIES: u32 = 2;
const LATER_RETRIES: u32 = 10;

const MAX_REDIRECTS: usize = 5;

/// A reply is read only so that its connection can be used again.
const LONGEST_REPLY: usize = 1 << 20;

pub(crate) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
}

impl Endpoint {
    pub(crate) fn new(url: Url, headers: HeaderMap, context: &Context) -> Result<Self> {
        let policy = Policy::custom(|attempt| if may_follow(&attempt) { attempt.follow() } else { attempt.stop() });
        let client = http_client_builder(context.ca_file.as_deref())
            .and_then(|builder| builder.redirect(policy).build().map_err(SetupError::from))
            .map_err(|cause| Error::config("cannot set up TLS").caused_by(cause).help("check `tls.ca_file`"))?;
        Ok(Self { client, url, headers })
    }

    /// The rest of a webhook's URL is its password.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(crate) async fn post(&self, body: Body) -> Result<()> {
        let mut backoff = BACKOFF;
        let retries = if body.number == 0 { FIRST_RETRIES } else { LATER_RETRIES };
        loop {
            match self.attempt(&body).await {
                Err(error) if error.kind() == ErrorKind::Transient && backoff.failures() < retries => {
                    let delay = backoff.next_delay(error.retry_after());
                    warn!(retry_in_ms = delay.as_millis() as u64, "{error}");
                    tokio::time::sleep(delay).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, body: &Body) -> Result<()> {
        let request = self.client.post(self.url.clone()).headers(self.headers.clone());
        let request = request.header(IDEMPOTENCY_KEY, &body.key).body(body.bytes.clone());
        let mut reply = request.send().await.map_err(|cause| self.unreached(cause))?;
        if !reply.status().is_success() {
            return Err(self.refusal(reply.status()).after(retry_after(reply.headers())));
        }
        let mut read = 0;
        while read < LONGEST_REPLY
            && let Ok(Some(chunk)) = reply.chunk().await
        {
            read += chunk.len();
        }
        Ok(())
    }

    fn unreached(&self, cause: reqwest::Error) -> Error {
        let (kind, remedy) = match is_untrusted(&cause) {
            true => (ErrorKind::Config, "give the endpoint's authority in `tls.ca_file`"),
            false => (ErrorKind::Transient, "check `url`, and that the endpoint is up"),
        };
        Error::new(kind, format!("cannot post to {}", self.origin())).caused_by(cause.without_url()).help(remedy)
    }

    /// The reply's text is left out, because servers quote the URL, the headers and the rows in it.
    fn refusal(&self, status: StatusCode) -> Error {
        let (kind, remedy) = match status.as_u16() {
            401 | 403 | 407 => (ErrorKind::Unauthorized, "check the credentials in `headers` or `url`"),
            408 | 425 | 429 | 500.. => (ErrorKind::Transient, "the endpoint's log may say why"),
            300..=399 => (ErrorKind::Config, "set `url` to the address that it redirects to"),
            404 | 405 | 410 => (ErrorKind::Failed, "check `url`: it must take POST requests"),
            413 => (ErrorKind::Failed, "lower the sink's `max_size` or `max_rows`"),
            _ => (ErrorKind::Failed, "check that the endpoint takes this `format` and these columns"),
        };
        Error::new(kind, format!("{} answered {status}", self.origin())).help(remedy)
    }
}

/// Other redirects would drop the rows by turning into a GET, or take them and the secrets to another server.
fn may_follow(attempt: &Attempt<'_>) -> bool {
    matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
        && attempt.previous().len() <= MAX_REDIRECTS
        && attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin())
}
