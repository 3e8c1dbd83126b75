//! Lets a sink tidy its target while its stream runs. A failure here delays no row, so it is only logged.

use std::{convert::Infallible, time::Duration};

use deltatap_core::Sink;
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn periodically(sink: &dyn Sink) -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if_due(sink).await;
    }
}

pub(crate) async fn if_due(sink: &dyn Sink) {
    match sink.maintain(false).await {
        Ok(steps) => steps.iter().for_each(|step| info!("{step}")),
        Err(error) => warn!("maintenance failed, and will be tried again: {error:#}"),
    }
}
