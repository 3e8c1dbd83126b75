//! Accepts connections, and bounds what a slow or silent client can hold.

use std::{net::SocketAddr, path::Path, pin::pin, sync::Arc, time::Duration};

use axum::{Router, extract::ConnectInfo, http::Request};
use deltatap_core::{Error, Result};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::service::App;

/// Further clients wait in the system's queue.
const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

/// A certificate and its key.
pub struct Tls(TlsAcceptor);

impl Tls {
    /// `certificate` holds the server's own first, then any that lead to the authority.
    pub fn from_pem_files(certificate: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
            .map_err(|cause| unreadable("certificate", certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("key", key, cause))?;
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| {
                Error::config("the certificate and the key do not go together")
                    .caused_by(cause)
                    .help("give the key of the first certificate in the file")
            })?;
        Ok(Self(Arc::new(config).into()))
    }
}

fn unreadable(what: &str, path: &Path, cause: pem::Error) -> Error {
    let error = Error::config(format!("cannot read a {what} from {}", path.display()));
    let error = error.help("give a PEM file with no password").at(what);
    // The parser's own errors may quote a line of the key.
    if let pem::Error::Io(cause) = cause { error.caused_by(cause) } else { error }
}

/// Serves until `stop`, and then until the requests in progress are answered.
pub(crate) async fn accept(listener: TcpListener, router: Router, app: Arc<App>, stop: CancellationToken) {
    let (open, places) = (TaskTracker::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let next = async || (places.clone().acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = stop.run_until_cancelled(next()).await {
        match accepted {
            Ok((socket, peer)) => {
                let connection = Connection { peer, router: router.clone(), app: app.clone(), stop: stop.clone() };
                open.spawn(async move {
                    connection.serve(socket).await;
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    open.close();
    open.wait().await;
}

struct Connection {
    peer: SocketAddr,
    router: Router,
    app: Arc<App>,
    stop: CancellationToken,
}

impl Connection {
    async fn serve(self, socket: TcpStream) {
        let patience = self.app.settings.client_timeout;
        // This fails only for a connection that is already gone.
        drop(socket.set_nodelay(true));
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(patience));
        let socket = Box::pin(socket);
        let Some(Tls(acceptor)) = &self.app.settings.tls else { return self.answer(socket).await };
        match self.stop.run_until_cancelled(timeout(patience, acceptor.accept(socket))).await {
            Some(Ok(Ok(secured))) => self.answer(secured).await,
            Some(Ok(Err(error))) => tracing::debug!(%error, peer = %self.peer, "a TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn answer(&self, socket: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let (router, peer) = (TowerToHyperService::new(self.router.clone()), self.peer);
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            router.call(request)
        });
        let mut requests = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.app.settings.client_timeout)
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
