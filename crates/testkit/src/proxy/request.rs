//! A client's request, as the proxy will send it on.

use axum::{
    body::Bytes,
    http::{HeaderMap, Method},
};

pub(super) struct UpstreamRequest {
    pub(super) method: Method,
    /// The path and the query string.
    pub(super) target: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}
