//! Accepts connections. It limits how many are open, and how long a slow or silent client can keep one.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, extract::ConnectInfo, http::Request, serve};
use deltatap_core::{Error, Result};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::Tls;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// A bound port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

/// The routes that a [`Listener`] serves, and the limits on its clients.
#[derive(Clone)]
pub struct Site {
    pub router: Router,
    pub tls: Option<Tls>,
    /// Clients beyond this many wait in the system's queue.
    pub max_connections: usize,
    /// How long a client may take to send a request's head, or may leave a reply unread.
    pub client_timeout: Duration,
}

impl Listener {
    /// Listens on `address`, such as `127.0.0.1:8080`. Port 0 picks a free one.
    pub async fn bind(address: &str) -> Result<Self> {
        let cannot_listen = |cause| {
            Error::config(format!("cannot listen on {address}")).caused_by(cause).help("choose another address or port")
        };
        let socket = TcpListener::bind(address).await.map_err(cannot_listen)?;
        Ok(Self { address: socket.local_addr().map_err(cannot_listen)?, socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts connections until `stop` is cancelled. Returns once the requests in progress are answered.
    pub async fn serve(mut self, site: Site, stop: CancellationToken) {
        let connections = TaskTracker::new();
        let permits = Arc::new(Semaphore::new(site.max_connections));
        while let Some(permit) = stop.run_until_cancelled(permits.clone().acquire_owned()).await
            && let Some((socket, peer)) = stop.run_until_cancelled(serve::Listener::accept(&mut self.socket)).await
        {
            let connection = Connection { peer, site: site.clone(), stop: stop.clone() };
            connections.spawn(async move {
                connection.serve(socket).await;
                drop(permit);
            });
        }
        drop(self);
        connections.close();
        connections.wait().await;
    }
}

struct Connection {
    peer: SocketAddr,
    site: Site,
    stop: CancellationToken,
}

impl Connection {
    async fn serve(self, socket: TcpStream) {
        let client_timeout = self.site.client_timeout;
        // This fails only for a connection that is already gone.
        drop(socket.set_nodelay(true));
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(client_timeout));
        let socket = Box::pin(socket);
        let Some(Tls(acceptor)) = &self.site.tls else { return self.answer(socket).await };
        match self.stop.run_until_cancelled(timeout(client_timeout, acceptor.accept(socket))).await {
            Some(Ok(Ok(secured))) => self.answer(secured).await,
            Some(Ok(Err(error))) => tracing::debug!(%error, peer = %self.peer, "a TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn answer(&self, socket: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let router = TowerToHyperService::new(self.site.router.clone());
        let peer = self.peer;
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            router.call(request)
        });
        let mut requests = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.site.client_timeout)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(socket), service)
        );
        let outcome = tokio::select! {
            biased;
            () = self.stop.cancelled() => {
                requests.as_mut().graceful_shutdown();
                requests.await
            }
            outcome = requests.as_mut() => outcome,
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, %peer, "a connection broke off");
        }
    }
}
