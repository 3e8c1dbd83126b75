//! Finds the version for a time.

use deltatap_core::{Error, Result, Timestamp, Version};

use crate::{DeltaLog, listing::Listing};

impl DeltaLog {
    /// The first version committed at or after `time`, or `None` if there is none yet. It is a `HistoryLost` error if
    /// that might be a version that was cleaned away.
    pub async fn version_at_or_after(&self, time: Timestamp) -> Result<Option<Version>> {
        let millis = time.0.timestamp_millis() + i64::from(!time.0.timestamp_subsec_nanos().is_multiple_of(1_000_000));
        let (found, oldest, _) = self.first_from(millis).await?;
        if found == Some(oldest) && oldest > 0 && self.commit_time(oldest).await? > millis {
            return Err(self.starts_later(time, oldest));
        }
        Ok(found.map(Version))
    }

    /// The last version committed at or before `time`.
    pub async fn version_at_or_before(&self, time: Timestamp) -> Result<Version> {
        match self.first_from(time.0.timestamp_millis() + 1).await? {
            (None, _, newest) => Ok(Version(newest)),
            (Some(0), ..) => {
                Err(Error::config(format!("{} did not exist yet at {time}", self.location())).help("give a later time"))
            }
            (Some(found), oldest, _) if found == oldest => Err(self.starts_later(time, oldest)),
            (Some(found), ..) => Ok(Version(found - 1)),
        }
    }

    /// The first version whose time is at least `millis`, then the oldest and the newest in the log.
    async fn first_from(&self, millis: i64) -> Result<(Option<u64>, u64, u64)> {
        let header = self.header(None).await?;
        let commits = Listing::read(&self.folder, 0).await?.commits;
        let (oldest, newest) = (commits.keys().next().copied().unwrap_or(header.version.0), header.version.0);
        let mut low = newest + 1;
        if header.metadata.is_enabled("delta.enableInCommitTimestamps") {
            let enabled = header.metadata.property("delta.inCommitTimestampEnablementVersion");
            low = enabled.and_then(|version| version.parse().ok()).unwrap_or(0).max(oldest);
        }
        // File times count only before the first in-commit timestamp, and need not rise.
        if (low > newest || self.commit_time(low).await? > millis)
            && let Some((version, _)) =
                commits.range(..low).find(|(_, file)| file.last_modified.timestamp_millis() >= millis)
        {
            return Ok((Some(*version), oldest, newest));
        }
        let mut high = newest + 1;
        while low < high {
            let middle = low.midpoint(high);
            if self.commit_time(middle).await? < millis { low = middle + 1 } else { high = middle }
        }
        Ok(((low <= newest).then_some(low), oldest, newest))
    }

    async fn commit_time(&self, version: u64) -> Result<i64> {
        Ok(self.commit(Version(version)).await?.ok_or_else(|| self.missing(version))?.timestamp)
    }

    fn starts_later(&self, time: Timestamp, oldest: u64) -> Error {
        let table = self.location();
        Error::history_lost(format!("the history of {table} starts at version {oldest}, which is after {time}"))
            .help("start from a snapshot or from a later time")
    }
}
