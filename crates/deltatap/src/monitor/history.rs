//! The last few minutes of each stream's throughput.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use deltatap_core::StreamId;
use deltatap_runtime::metrics::Report;

/// The time between samples, which is a share's default `poll`. Under steady writes, a shorter interval would draw gaps
/// and overstate the peak.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
pub(super) const SAMPLES: usize = 60;

/// The rows committed in each interval, the oldest first.
pub(super) type Samples = [u64; SAMPLES];

#[derive(Default)]
pub(super) struct ThroughputHistory(Mutex<HashMap<StreamId, Series>>);

struct Series {
    /// The stream's total at the last sample.
    rows: u64,
    samples: Samples,
}

impl ThroughputHistory {
    /// Adds a sample for each of `reports`, and forgets every other stream.
    pub(super) fn sample(&self, reports: &[Report]) {
        let mut all = self.all();
        let advanced = reports.iter().map(|Report { id, status, .. }| {
            let Series { rows, mut samples } = all.remove(id).unwrap_or(Series { rows: 0, samples: [0; SAMPLES] });
            samples.rotate_left(1);
            samples[SAMPLES - 1] = status.rows.saturating_sub(rows);
            (id.clone(), Series { rows: status.rows, samples })
        });
        *all = advanced.collect();
    }

    pub(super) fn of(&self, stream: &StreamId) -> Samples {
        self.all().get(stream).map_or([0; SAMPLES], |series| series.samples)
    }

    pub(super) fn total(&self) -> Samples {
        let all = self.all();
        std::array::from_fn(|index| all.values().map(|series| series.samples[index]).sum())
    }

    fn all(&self) -> MutexGuard<'_, HashMap<StreamId, Series>> {
        self.0.lock().expect("no panic holds the lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(table: &str, rows: u64) -> Report {
        let id = StreamId { pipeline: "p".into(), sink: "s".into(), table: table.into() };
        let mut report = Report { id, status: Default::default(), token_expiry: None, batch_interval: None };
        report.status.rows = rows;
        report
    }

    #[test]
    fn each_row_counts_in_one_interval_until_its_stream_is_gone() {
        let history = ThroughputHistory::default();
        for rows in [5, 5, 12] {
            history.sample(&[report("a", rows), report("b", 100)]);
        }
        assert_eq!(history.of(&report("a", 0).id)[SAMPLES - 4..], [0, 5, 0, 7]);
        assert_eq!(history.total()[SAMPLES - 3..], [105, 0, 7]);
        history.sample(&[report("a", 12)]);
        assert_eq!(history.total()[SAMPLES - 4..], [5, 0, 7, 0]);
    }
}
