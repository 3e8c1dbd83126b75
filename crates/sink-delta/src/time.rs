//! Times and durations in milliseconds, as a Delta log has them.

use std::time::Duration;

pub(crate) const HOUR: i64 = 60 * 60 * 1000;

/// Milliseconds since 1970.
pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
