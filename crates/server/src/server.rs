use std::{sync::Arc, time::Duration};

use aws_lc_rs::digest::Digest;
use axum::{
    Router,
    routing::{get, post},
    serve::ListenerExt,
};
use deltatap_core::{Error, Result, Secret};
use serde_json::json;
use tokio::{net::TcpListener, sync::oneshot};

use crate::{Config, access, failure::Failure, files, history, listing, signing::Signer, snapshot, table::ServedTable};

const PREFIX: &str = "/delta-sharing";

/// A running server. It stops when it is dropped.
#[derive(Debug)]
pub struct Server {
    endpoint: String,
    token: Secret,
    _stop: oneshot::Sender<()>,
}

/// What every request shares.
pub(crate) struct App {
    /// By name, so that a share's and a schema's tables are neighbours.
    pub tables: Vec<Arc<ServedTable>>,
    pub token_hash: Digest,
    pub signer: Signer,
    pub url_lifetime: Duration,
    pub listing_page_size: usize,
}

impl Server {
    /// Listens on `address`, such as `127.0.0.1:8080`. Port 0 picks a free one.
    pub async fn bind(address: &str, config: Config) -> Result<Self> {
        let token = config.token.clone();
        let router = routes().with_state(Arc::new(App::new(config)?));
        let cannot_listen = |cause| {
            Error::config(format!("cannot listen on {address}")).caused_by(cause).help("choose another address or port")
        };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let endpoint = format!("http://{}{PREFIX}", listener.local_addr().map_err(cannot_listen)?);
        // This fails only for a connection that is already gone.
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(axum::serve(listener, router).with_graceful_shutdown(async { drop(stopped.await) }).into_future());
        Ok(Self { endpoint, token, _stop: stop })
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The text of a `config.share` for this server. It holds the token.
    pub fn profile(&self) -> String {
        let profile =
            json!({"shareCredentialsVersion": 1, "endpoint": self.endpoint, "bearerToken": self.token.expose()});
        format!("{profile:#}\n")
    }
}

impl App {
    fn new(config: Config) -> Result<Self> {
        if config.token.expose().trim().is_empty() {
            return Err(Error::config("the bearer token is empty").help("give a long random token"));
        }
        let mut tables: Vec<_> = config.tables.into_iter().map(ServedTable::new).map(Arc::new).collect();
        tables.sort_by(|a, b| a.key.cmp(&b.key));
        if let Some([_, twin]) = tables.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(Error::config(format!("{} is shared twice", twin.name)).help("rename one of the tables"));
        }
        Ok(Self {
            tables,
            token_hash: access::hash(config.token.expose()),
            signer: Signer::random(),
            url_lifetime: config.url_lifetime,
            listing_page_size: config.listing_page_size.max(1),
        })
    }
}

fn routes() -> Router<Arc<App>> {
    let table = Router::new()
        .route("/version", get(snapshot::version))
        .route("/metadata", get(snapshot::metadata))
        .route("/query", post(snapshot::query))
        .route("/changes", get(history::changes));
    let api = Router::new()
        .route("/shares", get(listing::shares))
        .route("/shares/{share}", get(listing::share))
        .route("/shares/{share}/all-tables", get(listing::all_tables))
        .route("/shares/{share}/schemas", get(listing::schemas))
        .route("/shares/{share}/schemas/{schema}/tables", get(listing::tables))
        .nest("/shares/{share}/schemas/{schema}/tables/{table}", table);
    Router::new()
        .nest(PREFIX, api)
        .route("/files/{table}/{path}", get(files::serve))
        .fallback(async || Failure::not_found("this endpoint"))
}
