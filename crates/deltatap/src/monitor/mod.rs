//! `run --listen`: metrics, probes and a status page. Nothing here can change a stream.

mod address;
mod board;
mod chart;
mod history;
mod page;
mod readiness;
mod routes;

use std::{convert::Infallible, sync::Arc, time::Duration};

use deltatap_core::{Error, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore, time::MissedTickBehavior};

pub(crate) use self::{address::Address, board::Board};
use self::{history::History, routes::Monitor};

/// Idle clients must not use up the file descriptors that the streams need. Further ones wait in the system's queue.
const MAX_CONNECTIONS: usize = 128;
const LONGEST_REQUEST: Duration = Duration::from_secs(10);
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

/// Serves until the process ends, so that probes are still answered while it stops.
pub(crate) async fn start(Address(address): Address, board: Board) -> Result<()> {
    let cannot_listen = |cause| {
        Error::config(format!("cannot listen on {address}"))
            .caused_by(cause)
            .help("give `--listen` another address or port")
    };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let monitor = Arc::new(Monitor { board, history: History::default() });
    tokio::spawn(sample(monitor.clone()));
    tokio::spawn(accept(listener, monitor));
    tracing::info!("status and metrics are at http://{address}/");
    Ok(())
}

async fn sample(monitor: Arc<Monitor>) {
    let mut ticks = tokio::time::interval(history::INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        monitor.history.sample(&monitor.board.reports());
    }
}

async fn accept(listener: TcpListener, monitor: Arc<Monitor>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let monitor = monitor.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(monitor.answer(&request))));
        let request = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            // A client that is slow or breaks off harms only itself.
            drop(tokio::time::timeout(LONGEST_REQUEST, request).await);
            drop(place);
        });
    }
}
