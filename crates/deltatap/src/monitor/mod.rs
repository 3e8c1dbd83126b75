//! `run --listen`: metrics, probes and a status page. Nothing here can change a stream.

mod board;
mod chart;
mod history;
mod page;
mod readiness;
mod routes;

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use deltatap_core::Result;
use deltatap_server::{Listener, Site};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

pub(crate) use self::board::StatusBoard;
use self::{history::ThroughputHistory, routes::Monitor};
use crate::listen::Address;

/// Idle clients must not use up the file descriptors that the streams need.
const MAX_CONNECTIONS: usize = 128;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until the process ends, so that probes are still answered while it stops.
pub(crate) async fn start(Address(address): Address, board: StatusBoard) -> Result<()> {
    let listener = Listener::bind(&address.to_string()).await?;
    tracing::info!("status and metrics are at http://{}/", listener.address());
    let monitor = Arc::new(Monitor { board, history: ThroughputHistory::default() });
    tokio::spawn(sample(monitor.clone()));
    let router = Router::new().fallback(async move |request: Request| monitor.answer(&request));
    let site = Site { router, tls: None, max_connections: MAX_CONNECTIONS, client_timeout: CLIENT_TIMEOUT };
    tokio::spawn(listener.serve(site, CancellationToken::new()));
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
