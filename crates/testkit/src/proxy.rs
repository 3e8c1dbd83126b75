//! A loopback proxy that makes a sharing server misbehave. File URLs pass through it too.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{
        HeaderMap, Method, StatusCode, Uri,
        header::{AUTHORIZATION, CONTENT_LENGTH, HOST, RETRY_AFTER, TRANSFER_ENCODING},
    },
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

/// How often a fault strikes the requests that it can.
#[derive(Debug, Clone, Copy, Default)]
pub enum Rate {
    #[default]
    Never,
    /// The next so many, and then no more.
    Next(u32),
    Chance(f64),
    Always,
}

#[derive(Debug, Clone, Default)]
pub struct Faults {
    /// Added to every request.
    pub latency: Duration,
    /// Reorders a reply's lines, but for the two that open it and the one that closes it.
    pub shuffle: Rate,
    /// Refuses a file's URL from then on. A new query gives one that works, unless it is struck too.
    pub expire_urls: Rate,
    /// Refuses URLs with 400 instead of 403, including those that really have expired.
    pub expire_with_400: bool,
    /// Answers any request with 429.
    pub throttle: Rate,
    /// Answers any request with 503.
    pub unavailable: Rate,
    /// The `Retry-After` of those two.
    pub retry_after_seconds: u64,
    /// Ends a reply in the middle of a line, with a well-formed end to the HTTP body.
    pub cut_mid_line: Rate,
    /// Ends a reply at a line's end, before its last line.
    pub cut_at_line_end: Rate,
    /// Drops the connection half-way through a file.
    pub cut_files: Rate,
    /// Sends a reply's headers and then nothing.
    pub hang_replies: Rate,
    /// Sends a file's headers and then nothing.
    pub hang_files: Rate,
    /// Answers a query, and the first poll for it, as pending, whether or not the client invited that.
    pub asynchronous: Rate,
}

impl Faults {
    /// Every fault that a client gets over without a timeout, each with this chance.
    pub fn passing(chance: f64) -> Self {
        let rate = Rate::Chance(chance);
        Self {
            shuffle: Rate::Always,
            expire_urls: rate,
            throttle: rate,
            unavailable: rate,
            cut_mid_line: rate,
            cut_at_line_end: rate,
            cut_files: rate,
            asynchronous: rate,
            ..Self::default()
        }
    }
}

/// Requests by kind, whatever became of them, and then the faults that struck.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counts {
    pub listings: u64,
    pub versions: u64,
    pub metadata: u64,
    pub queries: u64,
    pub polls: u64,
    pub changes: u64,
    pub files: u64,
    pub files_with_authorization: u64,

    pub shuffled: u64,
    pub expired: u64,
    pub throttled: u64,
    pub unavailable: u64,
    pub cut_replies: u64,
    pub cut_files: u64,
    pub hung: u64,
    pub deferred: u64,
}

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
            ledger: Mutex::new(Ledger { random: fastrand::Rng::with_seed(seed), ..Ledger::default() }),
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

#[derive(Default)]
struct Ledger {
    faults: Faults,
    counts: Counts,
    random: fastrand::Rng,
    /// File URLs carry the number of the reply that they came in.
    replies: u64,
    expired_replies: u64,
    expired_urls: HashSet<String>,
    deferred: HashMap<String, Deferred>,
}

struct Deferred {
    query: Value,
    polled: bool,
}

impl Ledger {
    /// Decides whether a fault strikes now, and counts it if so.
    fn strikes(&mut self, fault: fn(&mut Faults) -> &mut Rate, count: fn(&mut Counts) -> &mut u64) -> bool {
        let strikes = match fault(&mut self.faults) {
            Rate::Never | Rate::Next(0) => false,
            Rate::Next(left) => {
                *left -= 1;
                true
            }
            Rate::Chance(chance) => self.random.f64() < *chance,
            Rate::Always => true,
        };
        *count(&mut self.counts) += u64::from(strikes);
        strikes
    }

    fn count(&mut self, path: &str, is_file: bool, headers: &HeaderMap) {
        let counts = &mut self.counts;
        counts.files_with_authorization += u64::from(is_file && headers.contains_key(AUTHORIZATION));
        *match path.rsplit('/').collect::<Vec<_>>()[..] {
            _ if is_file => &mut counts.files,
            ["version", _, "tables", ..] => &mut counts.versions,
            ["metadata", _, "tables", ..] => &mut counts.metadata,
            ["query", _, "tables", ..] => &mut counts.queries,
            ["changes", _, "tables", ..] => &mut counts.changes,
            [_, "queries", ..] => &mut counts.polls,
            _ => &mut counts.listings,
        } += 1;
    }

    fn overloaded(&mut self) -> Option<Response> {
        let status = if self.strikes(|f| &mut f.throttle, |c| &mut c.throttled) {
            StatusCode::TOO_MANY_REQUESTS
        } else if self.strikes(|f| &mut f.unavailable, |c| &mut c.unavailable) {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            return None;
        };
        Some((status, [(RETRY_AFTER, self.faults.retry_after_seconds)]).into_response())
    }

    fn has_expired(&mut self, reply: u64, target: &str) -> bool {
        let url = format!("{reply}/{target}");
        if reply <= self.expired_replies || self.expired_urls.contains(&url) {
            self.counts.expired += 1;
            return true;
        }
        self.strikes(|f| &mut f.expire_urls, |c| &mut c.expired) && self.expired_urls.insert(url)
    }

    fn refusal(&self) -> Response {
        if self.faults.expire_with_400 { StatusCode::BAD_REQUEST } else { StatusCode::FORBIDDEN }.into_response()
    }

    /// Gives the id of a query that is to be answered as pending. Otherwise turns a poll back into its query.
    fn defer(&mut self, request: &mut Forward) -> Option<String> {
        let body = || serde_json::from_slice::<Value>(&request.body).unwrap_or(json!({}));
        if request.target.ends_with("/query") && self.strikes(|f| &mut f.asynchronous, |c| &mut c.deferred) {
            let id = format!("query-{}", self.counts.deferred);
            self.deferred.insert(id.clone(), Deferred { query: body(), polled: false });
            return Some(id);
        }
        let (table, id) = request.target.split_once("/queries/")?;
        let deferred = self.deferred.get_mut(id)?;
        if !std::mem::replace(&mut deferred.polled, true) {
            return Some(id.to_owned());
        }
        let mut query = deferred.query.clone();
        if let Some(token) = body().get("pageToken") {
            (query["pageToken"], query["includeRefreshToken"], query["refreshToken"]) =
                (token.clone(), Value::Null, Value::Null);
        }
        (request.target, request.body) = (format!("{table}/query"), query.to_string().into());
        None
    }

    fn spoil(&mut self, reply: &str) -> Body {
        let mut lines: Vec<_> = reply.split_inclusive('\n').collect();
        let closing = usize::from(lines.last().is_some_and(|line| line.starts_with(r#"{"endStreamAction""#)));
        let files = 2..lines.len() - closing;
        if files.len() > 1 && self.strikes(|f| &mut f.shuffle, |c| &mut c.shuffled) {
            self.random.shuffle(&mut lines[files]);
        }
        let cut = self.random.usize(..lines.len());
        if self.strikes(|f| &mut f.hang_replies, |c| &mut c.hung) {
            return silence();
        } else if self.strikes(|f| &mut f.cut_mid_line, |c| &mut c.cut_replies) {
            lines[cut] = &lines[cut][..lines[cut].floor_char_boundary(lines[cut].len() / 2)];
            lines.truncate(cut + 1);
        } else if self.strikes(|f| &mut f.cut_at_line_end, |c| &mut c.cut_replies) {
            lines.truncate(cut);
        }
        lines.concat().into()
    }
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
