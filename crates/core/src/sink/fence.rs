//! The two checks that make delivery exactly once. Every sink that holds its position makes them through [`Fence`].
//!
//! 1. The epoch check: only the newest run that has opened a stream may commit to it. So a process that was paused
//!    and then replaced adds nothing when it wakes.
//! 2. The sequence check: a commit must start from the stored position. So a batch is not added twice. And if a target
//!    is restored from a backup together with its position, it does not miss the batches in between.
//!
//! Invariant: no rows are stored unless both checks hold at that very moment. A sink has three ways to ensure that:
//!
//! - Lock the stored progress, and call [`Fence::check_commit`] on it. An [`Appender`](super::Appender) does this.
//! - Make a write that succeeds only if the progress is unchanged, and call [`Fence::refusal`] when it is turned down.
//!   Postgres does this.
//! - Call `check_commit` on the writer's own copy of the progress, where the store itself turns down a writer whose copy
//!   is out of date. Kafka, Delta and Parquet do this.

use crate::{Epoch, Error, Position, Result};

/// One writer's right to commit: the epoch of the run that it belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fence(Epoch);

/// A step of a stream's position.
#[derive(Debug, Clone)]
pub struct Advance {
    /// The `sequence` of the position that the writer believes to be stored, or 0 for none.
    pub from: u64,
    pub to: Position,
}

impl Fence {
    pub fn new(epoch: Epoch) -> Self {
        Self(epoch)
    }

    pub fn epoch(self) -> Epoch {
        self.0
    }

    /// Whether a newer run has opened the stream, given the epoch that is stored for it.
    pub fn is_replaced_by(self, stored: Epoch) -> bool {
        stored > self.0
    }

    /// Call this before the writer stores its own epoch. It fails if a newer run has the stream.
    pub fn check_open(self, stored: Epoch) -> Result<()> {
        if self.is_replaced_by(stored) { Err(Error::replaced()) } else { Ok(()) }
    }

    /// Fails unless the stored epoch is this writer's, and `advance` starts from the stored position.
    pub fn check_commit(self, stored: Epoch, position: Option<&Position>, advance: &Advance) -> Result<()> {
        let is_allowed = stored == self.0 && advance.from == Position::sequence_of(position);
        if is_allowed { Ok(()) } else { Err(self.refusal(stored)) }
    }

    /// The error for a commit that found other progress than it expected, given the epoch that is stored now.
    ///
    /// Only a newer run ends the stream. Any other surprise is transient: the runtime opens the sink again and resumes
    /// from what it holds.
    pub fn refusal(self, stored: Epoch) -> Error {
        if self.is_replaced_by(stored) {
            return Error::replaced();
        }
        Error::transient("the stored progress is not where this writer left it")
    }
}
