use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    middleware::from_fn_with_state,
    routing::{MethodRouter, any, get, post},
};
use deltatap_core::Result;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Catalog, Listener, Settings, Site, audit, failure::Failure, files, history, listing, signing::Signer, snapshot,
};

const PREFIX: &str = "/delta-sharing";
const MAX_CONNECTIONS: usize = 4096;
/// How long requests in progress have to finish once the service stops.
const GRACE: Duration = Duration::from_secs(10);

/// The endpoint in the profiles of a server at `base_url`.
pub fn endpoint_of(base_url: &str) -> String {
    format!("{}{PREFIX}", base_of(base_url))
}

/// People give a server's URL with and without the endpoint's path.
fn base_of(url: &str) -> &str {
    url.trim_end_matches('/').trim_end_matches(PREFIX)
}

/// A running server. It stops when it is dropped.
#[derive(Debug)]
pub struct Service {
    address: SocketAddr,
    endpoint: String,
    stop: DropGuard,
    stopped: JoinHandle<()>,
}

/// What every request shares.
pub(crate) struct App {
    pub settings: Settings,
    pub signer: Signer,
    catalog: Box<dyn Fn() -> Option<Arc<Catalog>> + Send + Sync>,
}

impl Service {
    /// Listens on `address`, such as `127.0.0.1:8080`. Port 0 picks a free one.
    ///
    /// Every request asks `catalog` anew, so a change to it holds at once. While it gives none, clients are told to
    /// try again later.
    pub async fn start(
        address: &str,
        settings: Settings,
        catalog: impl Fn() -> Option<Arc<Catalog>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = Listener::bind(address).await?;
        let (address, tls, client_timeout) = (listener.address(), settings.tls.clone(), settings.client_timeout);
        let app = Arc::new(App { settings, signer: Signer::random(), catalog: Box::new(catalog) });
        let endpoint = endpoint_of(&app.base_url(&address.to_string()));
        let stop = CancellationToken::new();
        let site = Site { router: routes(&app), tls, max_connections: MAX_CONNECTIONS, client_timeout };
        let stopped = tokio::spawn(listener.serve(site, stop.clone()));
        Ok(Self { address, endpoint, stop: stop.drop_guard(), stopped })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Takes no more requests, and waits up to ten seconds for those in progress.
    pub async fn stop(self) {
        drop(self.stop);
        if tokio::time::timeout(GRACE, self.stopped).await.is_err() {
            tracing::warn!("some requests did not finish in time");
        }
    }
}

impl App {
    pub(crate) fn catalog(&self) -> Result<Arc<Catalog>, Failure> {
        (self.catalog)().ok_or_else(|| Failure::unavailable("the server cannot answer just now"))
    }

    /// This server, for a client that reached it as `host`.
    pub(crate) fn base_url(&self, host: &str) -> String {
        match &self.settings {
            Settings { public_url: Some(url), .. } => base_of(url).into(),
            Settings { tls: Some(_), .. } => format!("https://{host}"),
            Settings { tls: None, .. } => format!("http://{host}"),
        }
    }
}

fn routes(app: &Arc<App>) -> Router {
    let audited = |action: &'static str, handler: MethodRouter<Arc<App>>| {
        handler.layer(from_fn_with_state((app.clone(), action), audit::record))
    };
    let table = Router::new()
        .route("/version", audited("version", get(snapshot::version)))
        .route("/metadata", audited("metadata", get(snapshot::metadata)))
        .route("/query", audited("query", post(snapshot::query)))
        .route("/changes", audited("changes", get(history::changes)));
    let api = Router::new()
        .route("/shares", audited("list", get(listing::shares)))
        .route("/shares/{share}", audited("list", get(listing::share)))
        .route("/shares/{share}/all-tables", audited("list", get(listing::all_tables)))
        .route("/shares/{share}/schemas", audited("list", get(listing::schemas)))
        .route("/shares/{share}/schemas/{schema}/tables", audited("list", get(listing::tables)))
        .nest("/shares/{share}/schemas/{schema}/tables/{table}", table);
    Router::new()
        .nest(PREFIX, api)
        .route("/files/{table_id}/{path}", audited("download", get(files::serve)))
        .fallback(audited("unknown", any(async || Failure::not_found("this endpoint"))))
        .with_state(app.clone())
}
