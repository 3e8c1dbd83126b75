//! Keeps a stream's lag true while the stream itself does not poll: during a long batch, and while it waits out
//! `batch.every`.

use std::{convert::Infallible, time::Duration};

use deltatap_net::Backoff;
use tracing::debug;

use super::Reporter;
use crate::{Budget, Poller, poller::Poll};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));

/// Does `work`, and meanwhile reports each head that the table has after `seen`.
pub(crate) async fn track_lag<T>(
    poller: &Poller,
    budget: &Budget,
    reporter: &Reporter,
    seen: &Poll,
    work: impl Future<Output = T>,
) -> T {
    tokio::select! {
        biased;
        done = work => done,
        never = keep_polling(poller, budget, reporter, seen.clone()) => match never {},
    }
}

async fn keep_polling(poller: &Poller, budget: &Budget, reporter: &Reporter, mut seen: Poll) -> Infallible {
    let mut backoff = BACKOFF;
    loop {
        let outcome = poller.wait_for_interval(&seen, budget).await.and_then(|poll| {
            seen = poll;
            reporter.saw_head(&seen.head)
        });
        match outcome {
            Ok(()) => backoff.reset(),
            // The work may well succeed. If the fault lasts, the stream's own next poll reports it.
            Err(error) => {
                debug!(%error, "cannot measure the lag");
                tokio::time::sleep(backoff.next_delay(error.retry_after()).max(poller.interval())).await;
            }
        }
    }
}
