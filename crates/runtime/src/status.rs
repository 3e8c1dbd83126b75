//! What a stream is doing, for whoever watches.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use deltatap_core::{Error, Version};

/// Enough to tell a stream that keeps up under steady writes from one that falls behind.
const SIGHTINGS: usize = 64;

#[derive(Debug, Clone, Default)]
pub struct Status {
    pub phase: Phase,
    /// The last version delivered whole.
    pub version: Option<Version>,
    /// The table's newest version at the last poll.
    pub head: Option<Version>,
    /// Rows committed by this run, and the size of the source files that they came from.
    pub rows: u64,
    pub bytes: u64,
    pub commits: u64,
    pub retries: u64,
    /// Rows that went to `dead_letter`.
    pub dead_letters: u64,
    pub last_fault: Option<Fault>,
    /// How often the process has taken the stream back.
    pub(crate) reclaimed: u32,
    /// What a retrying stream is in the middle of. It shows only once rows come, since the fault may be in them.
    suspended: Option<Phase>,
    /// When versions that are not delivered yet were first seen, the oldest first.
    sightings: VecDeque<(Version, Instant)>,
}

#[derive(Debug, Clone)]
pub struct Fault {
    /// With its remedy.
    pub message: String,
    pub at: SystemTime,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    /// Reading a snapshot. The total is in rows, where the table's statistics give it.
    Loading {
        read: u64,
        total: Option<u64>,
    },
    Following,
    /// Waiting to try again after the last fault.
    Retrying,
    /// Stopped by the last fault.
    Failed,
    /// Given up to a newer process.
    Replaced,
    Finished,
}

impl Phase {
    pub const NAMES: [&str; 7] = ["starting", "loading", "following", "retrying", "failed", "replaced", "finished"];

    pub fn name(self) -> &'static str {
        Self::NAMES[match self {
            Self::Starting => 0,
            Self::Loading { .. } => 1,
            Self::Following => 2,
            Self::Retrying => 3,
            Self::Failed => 4,
            Self::Replaced => 5,
            Self::Finished => 6,
        }]
    }
}

impl Status {
    /// How many versions are not delivered yet. During a first load, that is all of them.
    pub fn lag_versions(&self) -> u64 {
        let count = |version: Option<Version>| version.map_or(0, |version| version.0 + 1);
        count(self.head).saturating_sub(count(self.version))
    }

    /// How long this process has known of the oldest version that it has not delivered.
    pub fn lag(&self) -> Duration {
        self.sightings.front().map_or(Duration::ZERO, |(_, seen)| seen.elapsed())
    }

    pub(crate) fn saw(&mut self, head: Version) {
        if Some(head) > self.head.max(self.version) {
            match self.sightings.get_mut(SIGHTINGS - 1) {
                Some((last, _)) => *last = head,
                None => self.sightings.push_back((head, Instant::now())),
            }
        }
        self.head = Some(head);
    }

    pub(crate) fn reached(&mut self, version: Option<Version>) {
        self.version = version;
        self.sightings.retain(|(seen, _)| Some(*seen) > version);
    }

    pub(crate) fn begin_load(&mut self, total: Option<u64>) {
        let loading = Phase::Loading { read: 0, total };
        if self.phase == Phase::Retrying { self.suspended = Some(loading) } else { self.phase = loading }
    }

    pub(crate) fn stall(&mut self, silence: &Error) {
        let suspended = if self.phase == Phase::Retrying { self.suspended } else { Some(self.phase) };
        self.met(silence, Phase::Retrying);
        self.suspended = suspended;
    }

    pub(crate) fn wake(&mut self) {
        self.phase = self.suspended.take().unwrap_or(self.phase);
    }

    pub(crate) fn read(&mut self, rows: u64) {
        self.wake();
        if let Phase::Loading { read, .. } = &mut self.phase {
            *read += rows;
        }
    }

    /// A commit shows that a fault has passed, even if the stream has yet to catch up.
    pub(crate) fn flow(&mut self) {
        if self.phase == Phase::Retrying {
            self.phase = self.suspended.take().unwrap_or(Phase::Following);
        }
    }

    pub(crate) fn met(&mut self, error: &Error, phase: Phase) {
        self.retries += u64::from(phase == Phase::Retrying);
        self.last_fault = Some(Fault { message: format!("{error:#}"), at: SystemTime::now() });
        (self.phase, self.suspended) = (phase, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_whose_files_hang_stays_retrying_until_rows_come() {
        let mut status = Status::default();
        status.met(&Error::transient("the file server is silent"), Phase::Retrying);
        status.begin_load(Some(10));
        assert_eq!(status.phase, Phase::Retrying);
        status.read(4);
        assert_eq!(status.phase, Phase::Loading { read: 4, total: Some(10) });
    }
}
