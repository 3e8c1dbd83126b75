//! Which handler answers which path.
//!
//! Invariant: every route is wrapped in the audit log, and so is the fallback for unknown paths.

use std::sync::Arc;

use axum::{
    Router,
    extract::FromRef,
    middleware::from_fn_with_state,
    routing::{MethodRouter, any, get, post},
};

use crate::{
    Settings, audit, browse,
    catalog::LiveCatalog,
    continuation::ContinuationTokens,
    download,
    endpoint::{API_PATH, BaseUrl},
    failure::Failure,
    history,
    query::{self, BodyTimeout},
    snapshot,
    url_signer::UrlSigner,
};

pub(crate) fn router(settings: &Settings, catalog: LiveCatalog) -> Router {
    let state = RouterState {
        catalog,
        url_signer: Arc::new(UrlSigner::new(BaseUrl::new(settings), settings.url_lifetime)),
        tokens: Arc::new(ContinuationTokens::new()),
        body_timeout: BodyTimeout(settings.client_timeout),
    };
    let audited = |action: &'static str, handler: MethodRouter<RouterState>| match &settings.audit_log {
        Some(log) => handler.layer(from_fn_with_state((log.clone(), action), audit::record)),
        None => handler,
    };
    let table = Router::new()
        .route("/version", audited("version", get(snapshot::version)))
        .route("/metadata", audited("metadata", get(snapshot::metadata)))
        .route("/query", audited("query", post(query::query)))
        .route("/changes", audited("changes", get(history::changes)));
    let api = Router::new()
        .route("/shares", audited("list", get(browse::shares)))
        .route("/shares/{share}", audited("list", get(browse::share)))
        .route("/shares/{share}/all-tables", audited("list", get(browse::all_tables)))
        .route("/shares/{share}/schemas", audited("list", get(browse::schemas)))
        .route("/shares/{share}/schemas/{schema}/tables", audited("list", get(browse::tables)))
        .nest("/shares/{share}/schemas/{schema}/tables/{table}", table);
    Router::new()
        .nest(API_PATH, api)
        .route("/files/{table_id}/{path}", audited("download", get(download::file)))
        .fallback(audited("unknown", any(async || Failure::not_found("this endpoint"))))
        .with_state(state)
}

/// What outlives a request. No handler sees the whole: each asks for the parts that it needs, through [`FromRef`].
#[derive(Clone)]
struct RouterState {
    catalog: LiveCatalog,
    url_signer: Arc<UrlSigner>,
    tokens: Arc<ContinuationTokens>,
    body_timeout: BodyTimeout,
}

impl FromRef<RouterState> for LiveCatalog {
    fn from_ref(state: &RouterState) -> Self {
        state.catalog.clone()
    }
}

impl FromRef<RouterState> for Arc<UrlSigner> {
    fn from_ref(state: &RouterState) -> Self {
        state.url_signer.clone()
    }
}

impl FromRef<RouterState> for Arc<ContinuationTokens> {
    fn from_ref(state: &RouterState) -> Self {
        state.tokens.clone()
    }
}

impl FromRef<RouterState> for BodyTimeout {
    fn from_ref(state: &RouterState) -> Self {
        state.body_timeout
    }
}
