//! What the proxy can be told to do, and what it reports.

use std::time::Duration;

/// How often a fault strikes, among the requests that it applies to.
#[derive(Debug, Clone, Copy, Default)]
pub enum Rate {
    #[default]
    Never,
    /// This many of the next requests, and then no more.
    Next(u32),
    Chance(f64),
    Always,
}

#[derive(Debug, Clone, Default)]
pub struct Faults {
    /// Added to every request.
    pub latency: Duration,
    /// Reorders a reply's lines, except the two that open it and the one that closes it.
    pub shuffle: Rate,
    /// Refuses a file's URL from then on. A new query gives one that works, unless it is struck too.
    pub expire_urls: Rate,
    /// Refuses URLs with 400 instead of 403, including those that really have expired.
    pub expire_with_400: bool,
    /// Answers any request with 429.
    pub throttle: Rate,
    /// Answers any request with 503.
    pub unavailable: Rate,
    /// The `Retry-After` of those two.
    pub retry_after_seconds: u64,
    /// Ends a reply in the middle of a line, with a well-formed end to the HTTP body.
    pub cut_mid_line: Rate,
    /// Ends a reply at a line's end, before its last line.
    pub cut_at_line_end: Rate,
    /// Drops the connection half-way through a file.
    pub cut_files: Rate,
    /// Sends a reply's headers and then nothing.
    pub hang_replies: Rate,
    /// Sends a file's headers and then nothing.
    pub hang_files: Rate,
    /// Answers a query, and the first poll for it, as pending, whether or not the client invited that.
    pub asynchronous: Rate,
}

impl Faults {
    /// Every fault that a client gets over without a timeout, each with this chance.
    pub fn passing(chance: f64) -> Self {
        let rate = Rate::Chance(chance);
        Self {
            shuffle: Rate::Always,
            expire_urls: rate,
            throttle: rate,
            unavailable: rate,
            cut_mid_line: rate,
            cut_at_line_end: rate,
            cut_files: rate,
            asynchronous: rate,
            ..Self::default()
        }
    }
}

/// The first group of fields counts requests by kind, whether or not they succeeded. The second counts faults.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counts {
    pub listings: u64,
    pub versions: u64,
    pub metadata: u64,
    pub queries: u64,
    pub polls: u64,
    pub changes: u64,
    pub files: u64,
    pub files_with_authorization: u64,

    pub shuffled: u64,
    pub expired: u64,
    pub throttled: u64,
    pub unavailable: u64,
    pub cut_replies: u64,
    pub cut_files: u64,
    pub hung: u64,
    pub deferred: u64,
}
