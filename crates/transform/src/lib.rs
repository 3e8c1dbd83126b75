//! Turns a table's change rows into the rows that a sink is given.
//!
//! [`Stages`] is the way in, and runs each batch through two kinds of stage:
//!
//! 1. [`sql`]: `where` and `select`.
//! 2. `modes`: what the sink's mode makes of the rows that are left. The modes are built from the sorting jobs in
//!    [`changes`].
//!
//! Invariant: nothing here talks to a source or a sink, and a batch's result depends only on its own rows.

mod change_columns;
pub mod changes;
mod modes;
mod readable;
mod settings;
mod stages;

pub use deltatap_sql as sql;

pub use self::{
    modes::{NullKeyHandler, OnChange, PlanFacts},
    readable::readable,
    settings::StageSettings,
    stages::Stages,
};
