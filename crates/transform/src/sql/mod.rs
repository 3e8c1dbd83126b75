//! `where` and `select`. They are written in Spark's SQL, and run on DataFusion's expressions.
//!
//! The SQL goes through three steps:
//!
//! 1. `query` parses it into a [`Query`], before any schema is known.
//! 2. `bind` fits a chain of queries to a table's schema. On the way it rewrites whatever DataFusion would do
//!    differently from Spark. Most other files here are one such rewrite.
//! 3. `transform` makes a [`Transform`] of the result, which runs on batches of rows.
//!
//! Invariant: the same row always gives the same result. Otherwise a delete would not match the row that was
//! delivered, and a replay would differ from the first attempt.

mod aggregates;
mod arithmetic;
mod bind;
mod catalog;
mod char_padding;
mod dialect;
mod growth;
mod limits;
mod names;
mod pushdown;
mod query;
mod spark_functions;
mod spark_text;
mod spark_types;
mod stack;
mod struct_fields;
#[cfg(test)]
mod tests;
mod transform;

pub use query::{Query, digest};
pub use transform::Transform;
