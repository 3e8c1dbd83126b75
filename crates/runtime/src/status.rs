//! What a stream is doing, for whoever watches.

use deltatap_core::Version;

#[derive(Debug, Clone, Default)]
pub struct Status {
    pub phase: Phase,
    /// The last version delivered whole.
    pub version: Option<Version>,
    /// The table's newest version at the last poll.
    pub head: Option<Version>,
    /// Rows committed by this run.
    pub rows: u64,
    pub commits: u64,
    pub retries: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    /// Reading a snapshot. The total is in rows, where the table's statistics give it.
    Loading {
        read: u64,
        total: Option<u64>,
    },
    Following,
    /// Waiting to try again after this fault.
    Retrying(String),
    /// Stopped by this error.
    Failed(String),
    Finished,
}
