//! Follows shared and plain Delta tables.
//!
//! Two logs, a sharing server's and a table's own, yield one kind of file action. One planner turns those into parts,
//! and one Parquet reader turns the parts into change rows.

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
