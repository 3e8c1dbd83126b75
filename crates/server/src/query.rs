//! The handler of `POST .../query`, whose body asks either for a snapshot or for a range of versions.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::State,
    response::Response,
};
use deltatap_sharing::wire::QueryRequest;
use tokio::time::timeout;

use crate::{continuation::ContinuationTokens, failure::Failure, history, request::TableRequest, snapshot};

/// Clients may send a megabyte of predicate hints, escaped as a string.
const MAX_BODY_BYTES: usize = 2 << 20;

/// How long a client may take to send a request's body.
#[derive(Clone, Copy)]
pub(crate) struct BodyTimeout(pub Duration);

pub(crate) async fn query(
    request: TableRequest,
    State(tokens): State<Arc<ContinuationTokens>>,
    State(body_timeout): State<BodyTimeout>,
    body: Body,
) -> Result<Response, Failure> {
    let query = read_body(body, body_timeout).await?;
    let is_time_travel = query.version.is_some() || query.timestamp.is_some();
    if snapshot::wants_refresh_token(&query)
        && (is_time_travel || query.starting_version.is_some() || query.page_token.is_some())
    {
        return Err(Failure::invalid("a refresh token goes only with the first page of the latest snapshot"));
    }
    match (query.starting_version, query.ending_version) {
        (None, None) => snapshot::files(request, tokens, query).await,
        (Some(first), _) if !is_time_travel => history::data_files(request, &tokens, first, query).await,
        _ => Err(Failure::invalid("give one of version, timestamp and startingVersion")),
    }
}

async fn read_body(body: Body, BodyTimeout(limit): BodyTimeout) -> Result<QueryRequest, Failure> {
    let body = timeout(limit, to_bytes(body, MAX_BODY_BYTES)).await;
    let body = body.map_err(|_| Failure::too_slow())?.map_err(|_| Failure::too_large(MAX_BODY_BYTES))?;
    let json: &[u8] = if body.is_empty() { b"{}" } else { &body };
    serde_json::from_slice(json).map_err(Failure::malformed)
}
