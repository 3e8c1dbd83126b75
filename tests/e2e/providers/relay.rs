//! A relay in front of a project's sharing server. A test changes requests and replies in it, to imitate another
//! server.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use reqwest::Url;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;

use crate::project::Project;

/// A request to the server.
#[derive(Clone)]
pub(super) struct RelayedRequest {
    pub path: String,
    /// From the query string or the JSON body. A version is a number here, whichever it came from.
    pub parameters: Map<String, Value>,
    pub headers: HeaderMap,
    method: Method,
}

impl RelayedRequest {
    /// The last segment of the path, such as `changes`.
    pub(super) fn endpoint(&self) -> &str {
        self.path.rsplit('/').next().unwrap()
    }

    /// The first and last version, if this asks for changes. Both `changes` and `query` can do that.
    pub(super) fn range(&self) -> Option<(u64, u64)> {
        let version = |name: &str| self.parameters.get(name)?.as_u64();
        version("startingVersion").zip(version("endingVersion"))
    }
}

/// A reply of the server.
pub(super) struct RelayedReply {
    pub headers: HeaderMap,
    pub body: String,
    /// Whether it is sent with no `Content-Length`.
    pub is_streamed: bool,
}

pub(super) fn refusal(status: u16, code: &str, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"errorCode": code, "message": message}))).into_response()
}

/// Points the project's profile at a relay, in which `before` may change a request or answer it.
pub(super) async fn relay(
    project: &Project,
    before: impl Fn(&mut RelayedRequest) -> Option<Response> + Send + Sync + 'static,
) {
    relay_both_ways(project, before, |_| {}).await;
}

/// As [`relay`], and `after` may change the server's reply.
pub(super) async fn relay_both_ways(
    project: &Project,
    before: impl Fn(&mut RelayedRequest) -> Option<Response> + Send + Sync + 'static,
    after: impl Fn(&mut RelayedReply) + Send + Sync + 'static,
) {
    let profile = project.read("config.share");
    let endpoint = serde_json::from_str::<Value>(&profile).unwrap()["endpoint"].as_str().unwrap().to_owned();
    let server = Url::parse(&endpoint).unwrap().origin().ascii_serialization();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    project.write("config.share", profile.replace(&server, &format!("http://{}", listener.local_addr().unwrap())));
    let client = deltatap_net::http_client_builder(None).unwrap().no_proxy().build().unwrap();
    let hooks = Arc::new((before, after));
    let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let (before, after) = &*hooks;
        let mut call = RelayedRequest { path: uri.path().into(), parameters: parameters(&uri, &body), headers, method };
        if let Some(response) = before(&mut call) {
            return response;
        }
        let (status, mut answer) = forward(&client, &server, call).await;
        after(&mut answer);
        let body = match answer.is_streamed {
            true => Body::from_stream(futures::stream::iter([std::io::Result::Ok(answer.body)])),
            false => Body::from(answer.body),
        };
        (status, answer.headers, body).into_response()
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
}

fn parameters(uri: &Uri, body: &[u8]) -> Map<String, Value> {
    let url = Url::parse(&format!("http://relay{uri}")).unwrap();
    let typed = |text: &str| text.parse::<u64>().map_or_else(|_| json!(text), |number| json!(number));
    let mut parameters: Map<_, _> = serde_json::from_slice(body).unwrap_or_default();
    parameters.extend(url.query_pairs().map(|(name, value)| (name.into_owned(), typed(&value))));
    parameters
}

/// Sends the request on. It drops the `Host` header, so that the server's file URLs lead to itself and not to the
/// relay.
async fn forward(client: &reqwest::Client, server: &str, mut call: RelayedRequest) -> (StatusCode, RelayedReply) {
    call.headers.remove("host");
    call.headers.remove("content-length");
    let request = client.request(call.method.clone(), format!("{server}{}", call.path)).headers(call.headers);
    let request = match call.method {
        Method::POST => request.json(&call.parameters),
        _ => request.query(&call.parameters),
    };
    let reply = request.send().await.unwrap();
    let mut headers = reply.headers().clone();
    headers.remove("content-length");
    headers.remove("transfer-encoding");
    (reply.status(), RelayedReply { headers, body: reply.text().await.unwrap(), is_streamed: false })
}
