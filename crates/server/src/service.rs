//! Starts and stops a server for any number of recipients.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use deltatap_core::Result;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Catalog, Listener, Settings, Site,
    catalog::LiveCatalog,
    endpoint::{BaseUrl, endpoint_of},
    routes::router,
};

const MAX_CONNECTIONS: usize = 4096;
/// How long requests in progress have to finish once the service stops.
const GRACE: Duration = Duration::from_secs(10);

/// A running server. It stops when it is dropped.
#[derive(Debug)]
pub struct Service {
    address: SocketAddr,
    endpoint: String,
    stop: DropGuard,
    stopped: JoinHandle<()>,
}

impl Service {
    /// Listens on `address`, such as `127.0.0.1:8080`. Port 0 picks a free one.
    ///
    /// Every request calls `catalog`, so a changed catalog takes effect at once. While it returns `None`, clients are
    /// told to try again later.
    pub async fn start(
        address: &str,
        settings: Settings,
        catalog: impl Fn() -> Option<Arc<Catalog>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = Listener::bind(address).await?;
        let address = listener.address();
        let endpoint = endpoint_of(&BaseUrl::new(&settings).for_host(&address.to_string()));
        let site = Site {
            router: router(&settings, LiveCatalog::new(catalog)),
            tls: settings.tls,
            max_connections: MAX_CONNECTIONS,
            client_timeout: settings.client_timeout,
        };
        let stop = CancellationToken::new();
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
