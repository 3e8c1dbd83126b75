//! What can be done with a stream besides running it. Each is behind a command of the same name, apart from
//! `standing`, which is `deltatap status`, and `reclaim`, which a sharded run does by itself.

mod check;
mod foresight;
mod preview;
mod reclaim;
mod reset;
mod standing;
mod verify;

pub use self::{
    check::{Checked, check},
    preview::preview,
    reclaim::reclaim,
    reset::{Author, Stake, reset, reset_whatever_its_epoch, stake},
    standing::{Standing, standing},
    verify::{Difference, Mismatch, RowComparison, Verdict, verify},
};
