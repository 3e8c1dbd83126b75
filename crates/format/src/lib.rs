//! Arrow rows as JSON, CSV, text tables and Parquet, written once for every sink and command.
//!
//! Invariant: no format rounds or cuts a value.

mod csv;
mod json;
mod scalar;
mod table;
mod writer;

pub use json::{JsonRows, JsonValues, describe_key, write_json_string};
pub use table::printable;
pub use writer::{Format, RowWriter};
