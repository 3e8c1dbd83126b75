//! The `mode` of a sink, which says what its target holds.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a target holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The source's current rows, one per `key`.
    Mirror,
    /// Inserted rows, data columns only.
    Append,
    /// Every change, with `_change_type`, `_commit_version` and `_commit_timestamp`.
    Changes,
    /// The aggregates of the source's current rows, one row for each group of `group_by`.
    Rollup,
}

impl Mode {
    /// Whether the target depends only on the source's current rows, so that a snapshot can rebuild it.
    pub fn holds_current_state(self) -> bool {
        matches!(self, Self::Mirror | Self::Rollup)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mirror => "mirror",
            Self::Append => "append",
            Self::Changes => "changes",
            Self::Rollup => "rollup",
        })
    }
}
