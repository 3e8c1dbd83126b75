//! One poller for all the streams of a table.

use std::{sync::Arc, time::Duration};

use deltatap_core::{Result, Source, Version};
use tokio::{sync::Mutex, time::Instant};

use crate::Budget;

pub struct Feed {
    pub source: Arc<dyn Source>,
    pub interval: Duration,
    latest: Mutex<Option<Poll>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Poll {
    pub(crate) asked: Instant,
    pub(crate) head: Version,
}

impl Feed {
    pub fn new(source: Arc<dyn Source>, interval: Option<Duration>) -> Self {
        Self { interval: interval.unwrap_or(source.default_poll()), source, latest: Mutex::default() }
    }

    /// A poll made after `seen`. The table is asked at most once an interval, however many streams wait.
    pub(crate) async fn poll_after(&self, seen: Poll, budget: &Budget) -> Result<Poll> {
        let mut latest = self.latest.lock().await;
        if let Some(poll) = latest.filter(|poll| poll.asked > seen.asked) {
            return Ok(poll);
        }
        tokio::time::sleep_until(seen.asked + self.interval).await;
        let _turn = budget.polling().await;
        let poll = Poll { asked: Instant::now(), head: self.source.head().await? };
        Ok(*latest.insert(poll))
    }
}
