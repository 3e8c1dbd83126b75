//! Whether the table's history still leads through a cursor.
//!
//! The table's id does not settle that. `CREATE OR REPLACE TABLE` gives a new id to one continuous history, which is
//! followed. A restore from a backup gives the same id to another history, which is not. So a cursor is checked against
//! the log at its own version: by the id there, and by its [trail](crate::trail).

use std::time::Duration;

use deltatap_core::{Error, ErrorKind, Result, Version};

use super::Planner;
use crate::{
    cursor::TableCursor,
    trail::{Footprint, LONGEST_TRAIL, Trail},
};

/// How long a version may stay below a stream's, as it does on a server's stale replica, with a look after each.
const PATIENCE: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];

impl Planner {
    /// Whether `place` is in the history of the table whose id is now `id`.
    pub(super) async fn is_in_table(&self, place: &TableCursor, id: &str) -> Result<bool> {
        let Some(version) = place.reached().filter(|_| place.table_id != id) else { return Ok(true) };
        if self.newest_unless_it_reaches(version).await?.is_some() {
            return Ok(false);
        }
        if !self.follow.reads_history() {
            // Such a stream reloads a table that has a new id, which is right whatever happened to it.
            return Ok(true);
        }
        match self.log.definition(Some(version)).await {
            Ok((_, then)) => Ok(then.metadata.id == place.table_id),
            // There is no telling. The stream goes no further than the lost history, which has its own remedies.
            Err(error) if error.kind() == ErrorKind::HistoryLost => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Fails if the table is below the version of `place`, or has other commits up to it.
    pub(super) async fn check_history(&self, place: &TableCursor) -> Result<()> {
        let Some(version) = place.reached() else { return Ok(()) };
        let Some(trail) = &place.trail else { return self.wait_for(place, version).await };
        match self.footprints(trail.since, version).await {
            Ok(footprints) if trail.is_left_by(&footprints) => Ok(()),
            Ok(_) => {
                self.check_id(place, &self.log.definition(Some(version)).await?.1.metadata.id)?;
                let table = &self.table;
                Err(restored(format!(
                    "the history of {table} has changed: version {version} is not the one that was read"
                )))
            }
            Err(error) => {
                self.wait_for(place, version).await?;
                // Commits that were cleaned away cannot be compared, and that is no reason to stop. Nor is a server
                // that fails to list commits, to a stream that does not read them.
                if error.kind() == ErrorKind::Transient && self.follow.reads_history() { Err(error) } else { Ok(()) }
            }
        }
    }

    /// The trail that ends at `version`, if the log gives it. A stream without one gets it with its next commit.
    pub(super) async fn trail_at(&self, version: Version) -> Option<Trail> {
        let mut footprints = self.footprints(version, version).await.ok()?;
        if !footprints[0].is_unique {
            let earliest = Version((version.0 + 1).saturating_sub(LONGEST_TRAIL));
            footprints = self.footprints(earliest, version).await.unwrap_or(footprints);
        }
        footprints.iter().fold(None, |trail, next| Some(Trail::advanced(trail.as_ref(), next)))
    }

    async fn footprints(&self, first: Version, last: Version) -> Result<Vec<Footprint>> {
        let mut footprints = Vec::new();
        while first.0 + (footprints.len() as u64) <= last.0 {
            footprints.extend(self.log.footprints(Version(first.0 + footprints.len() as u64), last).await?);
        }
        Ok(footprints)
    }

    pub(super) async fn wait_for(&self, place: &TableCursor, version: Version) -> Result<()> {
        let Some(newest) = self.newest_unless_it_reaches(version).await? else { return Ok(()) };
        self.check_id(place, &self.log.definition(None).await?.1.metadata.id)?;
        Err(restored(format!("{} is at version {newest}, but version {version} was already read", self.table)))
    }

    async fn newest_unless_it_reaches(&self, version: Version) -> Result<Option<Version>> {
        let mut newest = version;
        for pause in PATIENCE {
            tokio::time::sleep(pause).await;
            newest = self.log.head().await?;
            if newest >= version {
                return Ok(None);
            }
        }
        Ok(Some(newest))
    }

    /// `id` is the table's at the version of `place`.
    pub(super) fn check_id(&self, place: &TableCursor, id: &str) -> Result<()> {
        if place.table_id == id { Ok(()) } else { Err(self.made_again(place, id)) }
    }

    pub(super) fn made_again(&self, place: &TableCursor, id: &str) -> Error {
        Error::failed(format!("{} was dropped and made again: its id was {} and is {id}", self.table, place.table_id))
            .help("load the new table with `deltatap reset`")
    }
}

fn restored(message: String) -> Error {
    Error::failed(message).help("if the table was put back from a backup, load it again with `deltatap reset`")
}
