//! When to look again at a table whose version has not moved.
//!
//! A poll asks only for the version, which misses two things: the rows of a shared view change under one version, and
//! a table that is put back from a backup may be written up to the very version that a stream stands at.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard},
};

use tokio::time::Instant;

use crate::cursor::TableCursor;

const POLLS_BETWEEN_LOOKS: u64 = 12;
const MOST_POLLS_BETWEEN_LOOKS: u64 = 32 * POLLS_BETWEEN_LOOKS;
/// A look is followed by a rest this many times as long, so that a large table is not listed all the time.
const REST_FACTOR: u32 = 20;
/// Enough for the streams of one table to stand at different versions. One that is forgotten is looked at again.
const REMEMBERED_LOOKS: usize = 32;

#[derive(Default)]
pub(crate) struct Rechecks(Mutex<State>);

#[derive(Default)]
struct State {
    polls: u64,
    /// The latest first.
    looks: VecDeque<Look>,
}

struct Look {
    subject: String,
    at_poll: u64,
    polls_to_wait: u64,
    rest_until: Instant,
}

impl Rechecks {
    pub(super) fn count_poll(&self) {
        self.state().polls += 1;
    }

    pub(super) fn is_due(&self, place: &TableCursor) -> bool {
        let subject = subject(place);
        let state = self.state();
        let look = state.looks.iter().find(|look| look.subject == subject);
        look.is_none_or(|look| state.polls >= look.at_poll + look.polls_to_wait && Instant::now() >= look.rest_until)
    }

    /// Notes that a look which started at `began` has found the table to be as `place` says.
    pub(super) fn found(&self, place: &TableCursor, began: Instant) {
        let subject = subject(place);
        let mut state = self.state();
        // A view changes often. A restore to the very same version is rare, so looks for one grow rarer too.
        let earlier = state.looks.iter().find(|look| look.subject == subject && place.listing.is_none());
        let polls_to_wait =
            earlier.map_or(POLLS_BETWEEN_LOOKS, |look| (2 * look.polls_to_wait).min(MOST_POLLS_BETWEEN_LOOKS));
        state.looks.retain(|look| look.subject != subject);
        state.looks.truncate(REMEMBERED_LOOKS - 1);
        let look = Look {
            subject,
            at_poll: state.polls,
            polls_to_wait,
            rest_until: Instant::now() + began.elapsed() * REST_FACTOR,
        };
        state.looks.push_front(look);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds the lock")
    }
}

/// What a look compares, which is the same for all the streams that stand at one version.
fn subject(place: &TableCursor) -> String {
    format!("{:?} {:?} {:?}", place.version, place.trail.as_ref().map(|trail| &trail.contents), place.listing)
}
