//! Decides when to check a table again although its version has not moved.
//!
//! A poll asks only for the version, which misses two things. The rows of a shared view change under one version. And a
//! table that is put back from a backup may be written up to the very version that a stream stands at.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard},
};

use tokio::time::Instant;

use crate::cursor::TableCursor;

const POLLS_BETWEEN_CHECKS: u64 = 12;
const MOST_POLLS_BETWEEN_CHECKS: u64 = 32 * POLLS_BETWEEN_CHECKS;
/// A check is followed by a rest this many times as long, so that a large table is not listed all the time.
const REST_FACTOR: u32 = 20;
/// Enough for the streams of one table to stand at different versions. Forgetting a check only makes it due again.
const REMEMBERED_CHECKS: usize = 32;

#[derive(Default)]
pub(crate) struct Rechecks(Mutex<Schedule>);

#[derive(Default)]
struct Schedule {
    polls: u64,
    /// The latest first.
    checks: VecDeque<PassedCheck>,
}

struct PassedCheck {
    subject: String,
    at_poll: u64,
    polls_to_wait: u64,
    rest_until: Instant,
}

impl Rechecks {
    pub(super) fn count_poll(&self) {
        self.schedule().polls += 1;
    }

    pub(super) fn is_due(&self, cursor: &TableCursor) -> bool {
        let subject = subject(cursor);
        let schedule = self.schedule();
        let last = schedule.checks.iter().find(|check| check.subject == subject);
        last.is_none_or(|last| schedule.polls >= last.at_poll + last.polls_to_wait && Instant::now() >= last.rest_until)
    }

    /// Notes that a check which started at `began` has found the table to be as `cursor` says.
    pub(super) fn passed(&self, cursor: &TableCursor, began: Instant) {
        let subject = subject(cursor);
        let mut schedule = self.schedule();
        // A cursor with a digest of files may follow a view, which changes often, so its wait stays short. Other
        // cursors watch only for a restore to the very same version. That is rare, so their wait doubles each time.
        let earlier = schedule.checks.iter().find(|check| check.subject == subject && cursor.files_digest.is_none());
        let polls_to_wait =
            earlier.map_or(POLLS_BETWEEN_CHECKS, |check| (2 * check.polls_to_wait).min(MOST_POLLS_BETWEEN_CHECKS));
        schedule.checks.retain(|check| check.subject != subject);
        schedule.checks.truncate(REMEMBERED_CHECKS - 1);
        let check = PassedCheck {
            subject,
            at_poll: schedule.polls,
            polls_to_wait,
            rest_until: Instant::now() + began.elapsed() * REST_FACTOR,
        };
        schedule.checks.push_front(check);
    }

    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.0.lock().expect("no panic holds the lock")
    }
}

/// What a check compares with the table. It is the same for all the streams that stand at one version.
fn subject(cursor: &TableCursor) -> String {
    format!("{:?} {:?} {:?}", cursor.version, cursor.trail.as_ref().map(|trail| &trail.contents), cursor.files_digest)
}
