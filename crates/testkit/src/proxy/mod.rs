//! A loopback proxy that makes a sharing server misbehave. File URLs pass through it too.

mod bodies;
mod faults;
mod injector;
mod request;

use std::sync::{Arc, Mutex, MutexGuard};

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
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

pub use self::faults::{Counts, Faults, Rate};
use self::{
    bodies::{broken_off, silence},
    injector::FaultInjector,
    request::UpstreamRequest,
};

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
            injector: Mutex::new(FaultInjector::with_seed(seed)),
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
        self.relay.injector().faults = faults;
    }

    /// Refuses every URL that has been handed out so far.
    pub fn expire_issued_urls(&self) {
        self.relay.injector().expire_issued_urls();
    }

    pub fn counts(&self) -> Counts {
        self.relay.injector().counts.clone()
    }
}

struct Relay {
    http: reqwest::Client,
    upstream: String,
    origin: String,
    injector: Mutex<FaultInjector>,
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
    relay.injector().count(uri.path(), file.is_some(), &headers);
    let latency = relay.injector().faults.latency;
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    if let Some(response) = relay.injector().overloaded() {
        return response;
    }
    let response = match file {
        Some((reply, target)) => {
            relay.file(reply, UpstreamRequest { method, target: target.into(), headers, body }).await
        }
        None => relay.call(UpstreamRequest { method, target: target.into(), headers, body }).await,
    };
    response.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
}

impl Relay {
    fn injector(&self) -> MutexGuard<'_, FaultInjector> {
        self.injector.lock().unwrap()
    }

    async fn forward(
        &self,
        UpstreamRequest { method, target, mut headers, body }: UpstreamRequest,
    ) -> reqwest::Result<reqwest::Response> {
        headers.remove(HOST);
        headers.remove(CONTENT_LENGTH);
        self.http.request(method, format!("{}{target}", self.upstream)).headers(headers).body(body).send().await
    }

    /// Answers a request of the sharing protocol. The reply's file URLs are rewritten to lead through the proxy.
    async fn call(&self, mut request: UpstreamRequest) -> reqwest::Result<Response> {
        if let Some(id) = self.injector().defer(&mut request) {
            let status = json!({"queryStatus": {"queryId": id, "status": "pending"}});
            return Ok(([("delta-sharing-capabilities", "asyncquery=true")], format!("{status}\n")).into_response());
        }
        let response = self.forward(request).await?;
        let status = response.status();
        let mut headers = response.headers().clone();
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
        let text = response.text().await?;
        if !text.starts_with(r#"{"protocol""#) {
            return Ok((status, headers, text).into_response());
        }
        let mut injector = self.injector();
        let text = text.replace(&self.upstream, &format!("{}/reply/{}", self.origin, injector.next_reply_number()));
        Ok((status, headers, injector.spoil(&text)).into_response())
    }

    /// Answers a request for a file, whose URL came in the reply with the number `reply`.
    async fn file(&self, reply: u64, request: UpstreamRequest) -> reqwest::Result<Response> {
        if self.injector().has_expired(reply, &request.target) {
            return Ok(self.injector().refusal());
        }
        let response = self.forward(request).await?;
        let status = response.status();
        let headers = response.headers().clone();
        if status == StatusCode::FORBIDDEN {
            let mut injector = self.injector();
            injector.counts.expired += 1;
            return Ok(injector.refusal());
        }
        let body = if status.is_success() && self.injector().strikes(|f| &mut f.hang_files, |c| &mut c.hung) {
            silence()
        } else if status.is_success() && self.injector().strikes(|f| &mut f.cut_files, |c| &mut c.cut_files) {
            broken_off(response.bytes().await?)
        } else {
            Body::from_stream(response.bytes_stream())
        };
        Ok((status, headers, body).into_response())
    }
}
