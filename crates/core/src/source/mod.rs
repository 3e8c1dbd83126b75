//! What a source must do.
//!
//! The runtime knows a source only through [`Cursor`](crate::Cursor)s, and never looks inside one. A Delta table's
//! cursor holds a version. A topic's might hold an offset for each partition. Whatever the runtime needs to know about
//! a cursor, it asks the [`Source`].
//!
//! Invariant: the rows between two cursors are the same however often they are read.

mod factory;
mod label;
mod plan;
mod scan;
mod start;
mod traits;
mod unreadable;

pub use self::{
    factory::{Catalog, SourceFactory, Tables},
    label::{Label, Span, Version},
    plan::{Contents, Part, PlainFile, Plan, PlanRequest},
    scan::{Comparison, Exempt, Literal, Predicate, Scan, ScanFor},
    start::Start,
    traits::{Source, SourceInfo, Table},
    unreadable::UnreadableRows,
};
