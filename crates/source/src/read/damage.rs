//! The error for a data file that cannot be decoded.

use deltatap_core::Error;

/// The Parquet decoder panics on some damaged files, so this is also the error for a panic in a task that decodes.
pub(super) fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::data("a data file is damaged").caused_by(cause).help("ask the table's owner to repair it")
}
