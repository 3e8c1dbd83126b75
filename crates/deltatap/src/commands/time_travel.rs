//! The arguments that pick an earlier version of a table.

use deltatap_core::{Error, Result, TableBrowser, Timestamp, Version};

#[derive(clap::Args)]
pub(super) struct TimeTravel {
    /// As of this version
    #[arg(long)]
    version: Option<u64>,
    /// As of this time, such as 2026-01-31T08:00:00Z
    #[arg(long, conflicts_with = "version")]
    timestamp: Option<Timestamp>,
}

impl TimeTravel {
    pub(super) fn is_given(&self) -> bool {
        self.version.is_some() || self.timestamp.is_some()
    }

    /// The version to look at. `None` means the latest.
    pub(super) async fn version(&self, table: &dyn TableBrowser) -> Result<Option<Version>> {
        match (self.version, self.timestamp) {
            (Some(version), _) => existing_version(Version(version), table).await.map(Some),
            (None, Some(time)) => table.version_at_or_before(time).await.map(Some),
            (None, None) => Ok(None),
        }
    }
}

/// Returns `version`, or fails if the table has not reached it yet.
pub(super) async fn existing_version(version: Version, table: &dyn TableBrowser) -> Result<Version> {
    let newest = table.newest_version().await?;
    if newest < version {
        return Err(Error::config(format!("{} has no version {version}", table.source().info().table))
            .help(format!("its newest version is {newest}")));
    }
    Ok(version)
}
