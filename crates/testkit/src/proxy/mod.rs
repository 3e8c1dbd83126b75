//! A loopback proxy that makes a sharing server misbehave. File URLs pass through it too.

mod faults;
mod ledger;

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{
        HeaderMap, Method, StatusCode, Uri,
        header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING},
    },
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

pub use self::faults::{Counts, Faults, Rate};
use self::ledger::Ledger;

/// It stops when it is dropped.
pub struct Proxy {
    relay: Arc<Relay>,
    profile: Value,
    _stop: oneshot::Sender<()>,
}

impl Proxy {
    /// Stands in front of the server in `profile`, the text of a `config.share`. It starts with no faults.
    pub async fn start(profile: &str, seed: u64) -> Self {
        let mut profile: Value = serde_json::from_str(profile).expect("a profile is JSON");
        let upstream: Uri = profile["endpoint"].as_str().expect("a profile has an endpoint").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        profile["endpoint"] = json!(format!("{origin}{}", upstream.path()));
        let relay = Arc::new(Relay {
            http: deltatap_net::http_client_builder(None).unwrap().no_proxy().build().unwrap(),
            upstream: format!("http://{}", upstream.authority().expect("an endpoint has a host")),
            origin,
            ledger: Mutex::new(Ledger::with_seed(seed)),
        });
        let router = Router::new().fallback(handle).with_state(relay.clone());
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(axum::serve(listener, router).with_graceful_shutdown(async { drop(stopped.await) }).into_future());
        Self { relay, profile, _stop: stop }
    }

    /// The text of a `config.share` that leads through the proxy.
    pub fn profile(&self) -> String {
        self.profile.to_string()
    }

    /// Replaces the faults.
    pub fn set(&self, faults: Faults) {
        self.relay.ledger().faults = faults;
    }

    /// Refuses every URL that has been handed out so far.
    pub fn expire_issued_urls(&self) {
        let mut ledger = self.relay.ledger();
        ledger.expired_replies = ledger.replies;
    }

    pub fn counts(&self) -> Counts {
        self.relay.ledger().counts.clone()
    }
}

struct Relay {
    http: reqwest::Client,
    upstream: String,
    origin: String,
    ledger: Mutex<Ledger>,
}

struct Forward {
    method: Method,
    target: String,
    headers: HeaderMap,
    body: Bytes,
}

async fn handle(
    State(relay): State<Arc<Relay>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let file = target.strip_prefix("/reply/").and_then(|rest| {
        let (reply, target) = rest.split_at(rest.find('/')?);
        Some((reply.parse::<u64>().ok()?, target))
    });
    relay.ledger().count(uri.path(), file.is_some(), &headers);
    let latency = relay.ledger().faults.latency;
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    if let Some(response) = relay.ledger().overloaded() {
        return response;
    }
    let response = match file {
        Some((reply, target)) => relay.file(reply, Forward { method, target: target.into(), headers, body }).await,
        None => relay.call(Forward { method, target: target.into(), headers, body }).await,
    };
    response.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
}

impl Relay {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    async fn forward(
        &self,
        Forward { method, target, mut headers, body }: Forward,
    ) -> reqwest::Result<reqwest::Response> {
        headers.remove(HOST);
        headers.remove(CONTENT_LENGTH);
        self.http.request(method, format!("{}{target}", self.upstream)).headers(headers).body(body).send().await
    }

    async fn call(&self, mut request: Forward) -> reqwest::Result<Response> {
        if let Some(id) = self.ledger().defer(&mut request) {
            let status = json!({"queryStatus": {"queryId": id, "status": "pending"}});
            return Ok(([("delta-sharing-capabilities", "asyncquery=true")], format!("{status}\n")).into_response());
        }
        let response = self.forward(request).await?;
        let (status, mut headers) = (response.status(), response.headers().clone());
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
        let text = response.text().await?;
        if !text.starts_with(r#"{"protocol""#) {
            return Ok((status, headers, text).into_response());
        }
        let mut ledger = self.ledger();
        ledger.replies += 1;
        let text = text.replace(&self.upstream, &format!("{}/reply/{}", self.origin, ledger.replies));
        Ok((status, headers, ledger.spoil(&text)).into_response())
    }

    async fn file(&self, reply: u64, request: Forward) -> reqwest::Result<Response> {
        if self.ledger().has_expired(reply, &request.target) {
            return Ok(self.ledger().refusal());
        }
        let response = self.forward(request).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status == StatusCode::FORBIDDEN {
            let mut ledger = self.ledger();
            ledger.counts.expired += 1;
            return Ok(ledger.refusal());
        }
        let body = if status.is_success() && self.ledger().strikes(|f| &mut f.hang_files, |c| &mut c.hung) {
            silence()
        } else if status.is_success() && self.ledger().strikes(|f| &mut f.cut_files, |c| &mut c.cut_files) {
            broken_off(response.bytes().await?)
        } else {
            Body::from_stream(response.bytes_stream())
        };
        Ok((status, headers, body).into_response())
    }
}

fn silence() -> Body {
    Body::from_stream(stream::pending::<io::Result<Bytes>>())
}

fn broken_off(bytes: Bytes) -> Body {
    let failure = async {
        // The first half leaves only once the body has nothing ready.
        tokio::task::yield_now().await;
        Err(io::Error::other("cut short"))
    };
    Body::from_stream(stream::iter([Ok(bytes.slice(..bytes.len() / 2))]).chain(stream::once(failure)))
}
