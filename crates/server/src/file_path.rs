//! The path of a file within its table's folder.
//!
//! Invariant: a path from a table's log is used only if it lies inside that table's folder. Otherwise anyone who can
//! write the log could share any file that the server can read.

use deltatap_delta_log::DeletionVector;

use crate::{failure::Failure, table::ServedTable};

/// A path relative to a table's folder, with nothing escaped, such as `day=a b/part-0.parquet`.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FilePath(String);

impl FilePath {
    /// Takes a path as the log spells it: percent-encoded, and perhaps absolute.
    pub(crate) fn of(table: &ServedTable, logged: &str) -> Result<Self, Failure> {
        let root = table.log.location();
        let file = root.resolve(logged).ok().filter(|file| root.contains(file) && file.prefix() != root.prefix());
        let file = file.ok_or_else(Failure::outside_table)?;
        Ok(Self(file.prefix().as_ref()[root.prefix().as_ref().len()..].trim_start_matches('/').into()))
    }

    /// The file that holds a deletion vector, or `None` if the vector is inline in the log.
    pub(crate) fn of_vector(table: &ServedTable, vector: &DeletionVector) -> Result<Option<Self>, Failure> {
        vector.path()?.map(|path| Self::of(table, &path)).transpose()
    }

    /// Takes the path from a URL whose signature has been verified. The path was checked before it was signed.
    pub(crate) fn from_verified_url(path: String) -> Self {
        Self(path)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}
