//! Reads and stores a stream's position.
//!
//! A position lives in two places. The sink stores it together with the rows, and the checkpoint keeps a copy.
//!
//! Invariant: where the sink holds a position, that one counts, and it is always written first. So losing the
//! checkpoint loses and repeats no row. Only for a sink that can hold none does the checkpoint's copy count.

mod checkpoint;
mod committer;
mod names;
mod recheck;
mod stop_note;
mod store;

pub use self::checkpoint::Checkpoint;
pub(crate) use self::{
    checkpoint::CheckpointFile,
    committer::Committer,
    names::StreamNames,
    recheck::{Recheck, RecheckVerdict},
    store::{PositionStore, StoredState},
};
