//! Delivers micro-batches to Postgres, exactly once.
//!
//! Invariant: rows and their progress row share one transaction, which commits only while the row still names our
//! writer and the position it expects. A crash keeps both or neither, and a replaced writer adds nothing.

mod catalog;
mod comparable;
mod config;
mod connect;
mod copy;
mod ddl;
mod encode;
mod error;
mod merge;
mod names;
mod own_key;
mod progress;
mod reader;
mod rollup;
mod sink;
mod target;
mod types;
mod writer;

pub use config::PostgresFactory;
