//! How long a stream's transactions may take.
//!
//! When a transaction times out, the runtime sends a smaller batch. But a mirror's reload, or one version's changes to
//! a mirror, cannot be made smaller. Such a batch would time out for ever, and hold up consumers each time. So the
//! timeout is doubled for it.

use std::time::Duration;

use deltatap_core::Write;

/// The default of the brokers' `transaction.max.timeout.ms`.
const USUAL_CEILING: Duration = Duration::from_secs(900);

pub(crate) struct TransactionTimeout {
    pub(crate) current: Duration,
    ceiling: Duration,
    /// The value before the last doubling.
    previous: Option<Duration>,
    /// The id of the last batch that timed out.
    overdue_batch: Option<String>,
}

impl TransactionTimeout {
    pub(crate) fn new(configured: Duration) -> Self {
        Self { current: configured, ceiling: USUAL_CEILING, previous: None, overdue_batch: None }
    }

    pub(crate) fn was_exceeded_by(&mut self, batch: &str, write: Write) {
        let could_not_shrink = self.overdue_batch.replace(batch.into()).is_some_and(|last| last == batch);
        if (write == Write::Replace || (write == Write::Merge && could_not_shrink)) && self.current < self.ceiling {
            self.previous = Some(self.current);
            self.current = self.ceiling.min(self.current * 2);
        }
    }

    /// Call this when the brokers refuse `current`. It goes back to the previous value and makes that the ceiling.
    /// Returns `false` if there is none to go back to.
    pub(crate) fn step_back(&mut self) -> bool {
        let Some(previous) = self.previous.take() else { return false };
        self.current = previous;
        self.ceiling = previous;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_that_cannot_shrink_gets_more_time_and_no_more_than_the_brokers_allow() {
        let mut timeout = TransactionTimeout::new(Duration::from_secs(60));
        assert!(!timeout.step_back());
        let mut seconds_after = |batch, write| {
            timeout.was_exceeded_by(batch, write);
            timeout.current.as_secs()
        };
        assert_eq!([seconds_after("a", Write::Append), seconds_after("a", Write::Append)], [60, 60]);
        assert_eq!(["b", "c", "c"].map(|batch| seconds_after(batch, Write::Merge)), [60, 60, 120]);
        assert_eq!(["d", "e", "f"].map(|batch| seconds_after(batch, Write::Replace)), [240, 480, 900]);
        assert!(timeout.step_back());
        timeout.was_exceeded_by("g", Write::Replace);
        assert_eq!(timeout.current.as_secs(), 480);
    }
}
