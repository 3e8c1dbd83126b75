//! Delivers micro-batches to Postgres, exactly once.
//!
//! Invariant: rows and their progress row share one transaction, which commits only while the row still names our
//! writer and the position it expects. A crash keeps both or neither, and a replaced writer adds nothing.

mod catalog;
mod check;
mod claimed_stream;
mod comparable;
mod config;
mod connect;
mod copy;
mod ddl;
mod design;
mod encode;
mod error;
mod fit;
mod footprint;
mod foreign_keys;
mod grants;
mod inspection;
mod merge;
mod names;
mod own_key;
mod progress;
mod publications;
mod reader;
mod rollup;
mod settings;
mod sink;
mod target;
mod types;
mod usage;
mod writer;

pub use config::PostgresFactory;
