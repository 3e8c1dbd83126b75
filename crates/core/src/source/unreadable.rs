//! Rows that a source found and cannot give exactly.

use std::fmt;

use arrow::array::RecordBatch;

use crate::Error;

/// The cause of an error that a stream of [`Rows`](crate::Rows) can go on from: the other rows still follow it.
///
/// These rows travel inside an error so that a caller who does not expect them stops, and cannot lose them unawares.
pub struct UnreadableRows {
    /// Change rows. Their text is not valid UTF-8, and shows each bad byte as `\xNN`.
    pub rows: RecordBatch,
}

impl UnreadableRows {
    pub fn into_error(self, column: &str) -> Error {
        Error::data(format!("cannot read the column `{column}`")).caused_by(self).help(
            "set `dead_letter` on the sink to record such rows and go on, leave the column out of `select`, or ask \
             the table's owner to repair the value",
        )
    }
}

impl fmt::Display for UnreadableRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value is not valid UTF-8")
    }
}

/// Errors are logged, so this shows no values.
impl fmt::Debug for UnreadableRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnreadableRows").finish_non_exhaustive()
    }
}

impl std::error::Error for UnreadableRows {}
