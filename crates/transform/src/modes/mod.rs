//! The last stage: what each `mode` makes of the change rows that pass the SQL.
//!
//! | Mode | It gives the sink |
//! |---|---|
//! | [`Append`] | The inserted rows |
//! | [`ChangeFeed`] | Every change, with its type, version and time |
//! | [`Mirror`] | One operation for each key that changed |
//! | [`Rollup`] | What the batch adds to each group |

mod append;
mod change_feed;
mod mirror;
mod rollup;
mod stage;

pub(crate) use self::{append::Append, change_feed::ChangeFeed, mirror::Mirror, rollup::Rollup, stage::ModeStage};
pub use self::{
    append::OnChange,
    stage::{NullKeyHandler, PlanFacts},
};
