//! The cursor that a stream starts from, when it is new and when an earlier release stored it.

use deltatap_core::{Error, ErrorKind, Result, Start, Table, Version};

use super::{Follow, Planner};
use crate::cursor::{EDITION, Progress, TableCursor, head_version};

impl Planner {
    pub(super) async fn first_place(&self, start: Start, now: &Table) -> Result<TableCursor> {
        let newest = head_version(&now.head)?;
        let mut place = TableCursor { table_id: now.id.clone(), edition: EDITION, ..Default::default() };
        let before = |version: u64| version.checked_sub(1).map(Version);
        if self.follow.reads_history() {
            // A share without history is refused now, before a stream's start is stored.
            place.table_id.clone_from(&self.log.definition(Some(newest)).await?.1.metadata.id);
        } else if start != Start::Snapshot {
            return Err(Error::config("a source that follows snapshots or a watermark must start from a snapshot")
                .help("remove `start`"));
        }
        match start {
            Start::Snapshot => {
                place.snapshot = Some(Progress { version: newest, files: 0, digest: None, scheme: None });
            }
            Start::Latest => place.version = Some(newest),
            Start::Version(first) if first > newest.0 + 1 => {
                return Err(Error::config(format!("{} has no version {first}", self.table))
                    .help(format!("its newest version is {}", newest)));
            }
            Start::Version(first) => place.version = before(first),
            Start::Timestamp(time) => match self.log.version_since(time).await? {
                Some(first) => place.version = before(first.0),
                None => {
                    place.version = Some(newest);
                    place.not_before = Some(time.0.timestamp_micros());
                }
            },
        }
        match place.reached() {
            Some(version) if version == newest && self.keeps_a_trail() => {
                place.trail = self.trail_at(version).await;
            }
            Some(version) if version < newest => {
                place.table_id = self.id_around(version).await?.unwrap_or(place.table_id);
            }
            _ => {}
        }
        Ok(place)
    }

    /// The table's id at `version`, or at the next if a cleaned log starts there. It may have been replaced since.
    async fn id_around(&self, version: Version) -> Result<Option<String>> {
        for version in [version, Version(version.0 + 1)] {
            match self.log.definition(Some(version)).await {
                Ok((_, definition)) => return Ok(Some(definition.metadata.id.clone())),
                Err(error) if error.kind() == ErrorKind::HistoryLost => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// `place` with what it lacks, or `None` if there is nothing to add.
    pub(super) async fn renewed(&self, place: TableCursor) -> Option<TableCursor> {
        let trail = match place.reached() {
            Some(version) if place.trail.is_none() && self.keeps_a_trail() => self.trail_at(version).await,
            _ => place.trail.clone(),
        };
        (trail != place.trail || place.edition < EDITION).then_some(TableCursor { trail, edition: EDITION, ..place })
    }

    /// A reload gives the right rows whatever became of the table's history.
    fn keeps_a_trail(&self) -> bool {
        !matches!(self.follow, Follow::Snapshots)
    }
}
