//! How many versions to ask a server for at once.

/// Spark's client asks for this many.
const WIDEST: u64 = 100;
/// A range that is too long may cost a timeout, so a longer one is not tried after every answer.
const ANSWERS_BEFORE_GROWING: u32 = 3;

/// The limit halves when the server fails on a range, and doubles again as the server answers.
pub(super) struct RangeLimit {
    versions: u64,
    answers: u32,
}

impl Default for RangeLimit {
    fn default() -> Self {
        Self { versions: WIDEST, answers: 0 }
    }
}

impl RangeLimit {
    /// The last version that a range which starts at `first` may include.
    pub(super) fn end_from(&self, first: u64) -> u64 {
        first + self.versions - 1
    }

    pub(super) fn failed_on(&mut self, versions: u64) {
        *self = Self { versions: (versions / 2).clamp(1, self.versions), answers: 0 };
    }

    pub(super) fn answered(&mut self) {
        self.answers += 1;
        if self.answers >= ANSWERS_BEFORE_GROWING {
            *self = Self { versions: (self.versions * 2).min(WIDEST), answers: 0 };
        }
    }
}
