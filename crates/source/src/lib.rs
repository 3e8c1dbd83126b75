//! Follows shared and plain Delta tables.
//!
//! A row takes three steps:
//!
//! 1. `log` lists the table's commits and files, from a sharing server or from the table's own log.
//! 2. `plan` chooses the files that follow a stream's `cursor`, and cuts them into parts. `prune` leaves out files that
//!    cannot match.
//! 3. `read` turns a part's files into change rows.
//!
//! Invariant: the rows between two cursors are the same however often they are read.

mod config;
mod cursor;
mod log;
mod plan;
mod prune;
mod read;
mod shared_tables;
mod shares;
mod table;
mod trail;
mod wildcard;

pub use self::config::{DeltaFactory, SharingFactory};
