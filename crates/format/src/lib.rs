//! Writes Arrow rows as JSON, CSV and text tables. All sinks and commands use this crate, so they agree on each value.
//!
//! Invariant: no format rounds or cuts a value.

mod bytes;
mod csv;
mod json;
mod key;
mod lines;
mod scalar;
mod table;
mod terminal;
mod variant;

pub use bytes::append;
pub use json::{JsonRows, JsonValues};
pub use key::describe_key;
pub use lines::{Format, lines, text};
pub use scalar::write_json_string;
pub use terminal::printable;
