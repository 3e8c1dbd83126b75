//! How long to wait before trying again.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// The longest `Retry-After` that is obeyed. A wrong one must not stop a stream for days.
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_secs(15 * 60);

/// Delays that double, with jitter so that clients that failed together do not return together.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// Counts a failure and says how long to wait. That is at least what the server `requested`, up to 15 minutes.
    pub fn next_delay(&mut self, requested: Option<Duration>) -> Duration {
        let ceiling = self.first.saturating_mul(2u32.saturating_pow(self.failures)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        let jittered = ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        jittered.max(requested.unwrap_or_default().min(LONGEST_REQUESTED_WAIT))
    }

    /// Failures since the last [`reset`](Self::reset).
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// The wait that a reply asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - Utc::now()).to_std().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_longest_and_yield_to_the_server() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(8));
        for ceiling in [2.0, 4.0, 8.0, 8.0] {
            assert!((ceiling / 2.0..=ceiling).contains(&backoff.next_delay(None).as_secs_f64()));
        }
        assert_eq!(backoff.next_delay(Some(Duration::from_secs(60))), Duration::from_secs(60));
        assert_eq!(backoff.next_delay(Some(Duration::MAX)), LONGEST_REQUESTED_WAIT);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked = |value: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]));
        assert_eq!(asked("3"), Some(Duration::from_secs(3)));
        let in_an_hour = (Utc::now() + Duration::from_secs(3600)).format("%a, %d %b %Y %H:%M:%S GMT");
        assert!((3500..=3600).contains(&asked(&in_an_hour.to_string()).unwrap().as_secs()));
        assert_eq!(asked("-1"), None);
    }
}
