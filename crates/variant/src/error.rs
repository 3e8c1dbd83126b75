//! The error for a variant that cannot be read.

use arrow::error::ArrowError;

pub(crate) type Result<T> = std::result::Result<T, ArrowError>;

/// `why` completes the sentence "a variant ...".
pub(crate) fn malformed(why: &str) -> ArrowError {
    ArrowError::ParseError(format!("a variant {why}"))
}
