//! Finds out when a table has more. All the streams of a table share one poller.
//!
//! Invariant: however many streams wait, the table is asked for its head at most once an interval, unless the source
//! itself says that there is more.

use std::{sync::Arc, time::Duration};

use deltatap_core::{Cursor, Result, Source};
use tokio::{sync::Mutex, time::Instant};

use crate::Budget;

pub struct Poller {
    source: Arc<dyn Source>,
    interval: Duration,
    /// It stays locked while the source is being asked, so that other streams wait for that answer.
    latest: Mutex<Option<Poll>>,
}

/// The table's head at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Poll {
    pub(crate) asked: Instant,
    pub(crate) head: Cursor,
}

impl Poller {
    /// With no `interval`, it is the source's default.
    pub fn new(source: Arc<dyn Source>, interval: Option<Duration>) -> Self {
        Self { interval: interval.unwrap_or(source.info().default_poll), source, latest: Mutex::default() }
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// A poll made after `seen`: once the interval is over, or sooner if the source says that there is more.
    pub(crate) async fn wait_for_more(&self, seen: &Poll, budget: &Budget) -> Result<Poll> {
        self.next_poll(seen, budget, self.source.wait_for_more(&seen.head)).await
    }

    /// A poll made after `seen`, at the usual interval. This is for a stream that is too busy to take more now.
    pub(crate) async fn wait_for_interval(&self, seen: &Poll, budget: &Budget) -> Result<Poll> {
        self.next_poll(seen, budget, std::future::pending()).await
    }

    async fn next_poll(&self, seen: &Poll, budget: &Budget, wake: impl Future<Output = ()>) -> Result<Poll> {
        let newer = |latest: &Option<Poll>| latest.clone().filter(|poll| poll.asked > seen.asked);
        if let Some(poll) = newer(&*self.latest.lock().await) {
            return Ok(poll);
        }
        let _woken_or_due = tokio::time::timeout_at(seen.asked + self.interval, wake).await;
        let mut latest = self.latest.lock().await;
        if let Some(poll) = newer(&latest) {
            return Ok(poll);
        }
        let _turn = budget.polling().await;
        let poll = Poll { asked: Instant::now(), head: self.source.head().await? };
        Ok(latest.insert(poll).clone())
    }
}
