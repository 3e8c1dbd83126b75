//! Answers each request to `run --listen`.

use axum::http::{Method, Request, Response, StatusCode, header};
use deltatap_runtime::metrics;

use super::{
    board::StatusBoard,
    history::ThroughputHistory,
    page,
    readiness::{self, ReadyWhen},
};

const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The browser may run no script, because the page shows names and errors that come from other people's servers.
const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) struct Monitor {
    pub(super) board: StatusBoard,
    pub(super) history: ThroughputHistory,
}

impl Monitor {
    pub(super) fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        let (status, kind, body) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                (StatusCode::METHOD_NOT_ALLOWED, TEXT, "everything here is read-only\n".into())
            }
            "/" => (
                StatusCode::OK,
                HTML,
                page::render(&self.board, &self.history, request.uri().query() == Some("paused")),
            ),
            "/style.css" => (StatusCode::OK, CSS, include_str!("style.css").into()),
            "/metrics" => (StatusCode::OK, METRICS, metrics::render(&self.board.reports(), &self.board.shards())),
            "/healthz" => (StatusCode::OK, TEXT, "alive\n".into()),
            "/readyz" => self.readiness(ReadyWhen::EveryStream),
            "/readyz/any" => self.readiness(ReadyWhen::AnyStream),
            _ => (StatusCode::NOT_FOUND, TEXT, "try /, /metrics, /healthz, /readyz or /readyz/any\n".into()),
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, kind)
            .header(header::ALLOW, "GET, HEAD")
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        response.body(body).expect("the headers are constants")
    }

    fn readiness(&self, ready_when: ReadyWhen) -> (StatusCode, &'static str, String) {
        let reasons = match self.board.is_complete() {
            true => readiness::reasons(&self.board.reports(), ready_when),
            false => vec!["starting: listing the tables and reading the checkpoint".into()],
        };
        match reasons.is_empty() {
            true => (StatusCode::OK, TEXT, "ready\n".into()),
            false => (StatusCode::SERVICE_UNAVAILABLE, TEXT, reasons.join("\n") + "\n"),
        }
    }
}
