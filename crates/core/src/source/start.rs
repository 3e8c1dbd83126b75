//! The `start` of a pipeline file.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Timestamp;

/// Where a stream with no progress begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// The current rows, then every later change.
    #[default]
    Snapshot,
    /// What is committed after the stream first starts.
    Latest,
    /// The changes of this version and later ones.
    Version(u64),
    /// The changes committed at or after this time.
    Timestamp(Timestamp),
}

impl Start {
    /// Whether a stream that starts here gets every row of the table, and not only the later ones.
    pub fn covers_whole_table(self) -> bool {
        matches!(self, Self::Snapshot | Self::Version(0))
    }
}
