//! Finds a log's newest version. After the first time, a poll costs the same however long the log is.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use deltatap_core::{Result, Version};

use crate::{files, folder::LogFolder, kernel::listing::LogListing};

/// The most commits that one poll asks for by name before it lists the folder instead.
const MOST_PROBES: u64 = 32;
/// Probing stops at a gap in the versions, so a poll lists the folder if the last listing is this old.
const LISTING_INTERVAL: Duration = Duration::from_secs(5);

/// Clones share what the last poll found.
#[derive(Debug, Clone, Default)]
pub(crate) struct VersionPoller(Arc<Mutex<Option<LastPoll>>>);

#[derive(Debug, Clone, Copy)]
struct LastPoll {
    version: u64,
    listed_at: Instant,
}

impl VersionPoller {
    /// The newest version, or `None` if there is no table.
    pub(crate) async fn poll(&self, log: &LogFolder) -> Result<Option<Version>> {
        let before = *self.0.lock().expect("no panic holds the lock");
        let now = match probe_from(log, before).await? {
            Some(now) => Some(now),
            None => list_from(log, before).await?,
        };
        *self.0.lock().expect("no panic holds the lock") = now;
        Ok(now.map(|now| Version(now.version)))
    }
}

/// Asks for the next few commits by name, because a listing on disk reads the whole folder. Returns `None` if the
/// folder must be listed after all.
async fn probe_from(log: &LogFolder, before: Option<LastPoll>) -> Result<Option<LastPoll>> {
    let may_probe =
        |poll: &LastPoll| log.location().local_path().is_some() && poll.listed_at.elapsed() < LISTING_INTERVAL;
    let Some(before) = before.filter(may_probe) else { return Ok(None) };
    let mut newest = None;
    for version in before.version..before.version + MOST_PROBES {
        if log.commit_file(Version(version)).await?.is_none() {
            return Ok(newest);
        }
        newest = Some(LastPoll { version, ..before });
    }
    Ok(None)
}

async fn list_from(log: &LogFolder, before: Option<LastPoll>) -> Result<Option<LastPoll>> {
    let mut latest = match before {
        Some(before) => newest_commit_from(log, before.version).await?,
        None => None,
    };
    if latest.is_none() {
        latest = LogListing::read_for(log.location(), None).await?.latest();
    }
    Ok(latest.map(|version| LastPoll { version, listed_at: Instant::now() }))
}

/// This lists without the kernel, whose listing would hold a thread for every table that is polled.
async fn newest_commit_from(log: &LogFolder, version: u64) -> Result<Option<u64>> {
    let files = files::list_after(log.location().clone(), format!("{version:020}")).await?;
    let mut numbers = files.iter().rev().filter_map(|file| file.location.filename()?.strip_suffix(".json"));
    Ok(numbers.find_map(|number| number.parse().ok().filter(|_| number.len() == 20)))
}
