//! Turns a table's change rows into the rows that a sink is given: `where` and `select` in [`sql`], then ordering,
//! pairing or netting in [`changes`].

pub mod changes;
pub mod sql;
