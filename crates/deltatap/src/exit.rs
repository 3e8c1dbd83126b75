//! Exit codes, which scripts and orchestrators act on.

use deltatap_core::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    BadUsage = 2,
    Replaced = 3,
    Unauthorized = 4,
}

impl Exit {
    pub(crate) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Config => Self::BadUsage,
            ErrorKind::Replaced => Self::Replaced,
            ErrorKind::Unauthorized => Self::Unauthorized,
            ErrorKind::Transient | ErrorKind::HistoryLost | ErrorKind::Data | ErrorKind::Failed => Self::Failed,
        }
    }

    /// Combines the exits of two streams. Equal codes stay, and different ones become `Failed`. `Replaced` yields to
    /// the other code, because a stream that moved to another process has not failed.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (a, b) if a == b => a,
            (Self::Replaced, other) | (other, Self::Replaced) => other,
            _ => Self::Failed,
        }
    }
}
