//! Turns a table's change rows into the rows that a sink is given.
//!
//! [`Stages`] is the way in, and runs each batch through two kinds of stage:
//!
//! 1. [`sql`]: `where` and `select`.
//! 2. `modes`: what the sink's mode makes of the rows that are left. The modes are built from the sorting jobs in
//!    [`changes`].
//!
//! Invariant: nothing here talks to a source or a sink, and a batch's result depends only on its own rows.

pub mod changes;
mod modes;
mod settings;
pub mod sql;
mod stages;

pub use self::{
    modes::{NullKeyHandler, OnChange, PlanFacts},
    settings::StageSettings,
    stages::Stages,
};
