//! Finds a log's newest version, and reads its commits.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use deltatap_core::{Error, Result, Version, tasks::blocking};
use deltatap_storage::{Location, if_found};
use futures::{StreamExt, stream::BoxStream};
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

use crate::{Commit, FileAction, Metadata, listing::Listing};

const COMMITS_IN_FLIGHT: usize = 32;
const MOST_STEPS: u64 = 32;
const LISTING_INTERVAL: Duration = Duration::from_secs(5);

/// The log of one table. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct DeltaLog {
    table: Location,
    pub(crate) folder: Location,
    last_seen: Arc<Mutex<Option<Seen>>>,
}

#[derive(Debug, Clone, Copy)]
struct Seen {
    version: u64,
    listed: Instant,
}

impl DeltaLog {
    pub fn new(table: Location) -> Self {
        let folder = table.join("_delta_log").expect("the name is a valid path");
        Self { table, folder, last_seen: Arc::default() }
    }

    /// The table's root, against which [`Location::resolve`] finds an action's `path`.
    pub fn location(&self) -> &Location {
        &self.table
    }

    /// Where a version's commit is, or would be written.
    pub fn commit_location(&self, version: Version) -> Location {
        self.folder.join(&format!("{:020}.json", version.0)).expect("the name is a valid path")
    }

    /// The newest version, or `None` if there is no table. After the first call this is cheap, however long the log.
    pub async fn try_latest_version(&self) -> Result<Option<Version>> {
        let before = *self.last_seen.lock().expect("no panic holds the lock");
        let seen = match self.step_from(before).await? {
            Some(seen) => Some(seen),
            None => self.list_from(before).await?,
        };
        *self.last_seen.lock().expect("no panic holds the lock") = seen;
        Ok(seen.map(|seen| Version(seen.version)))
    }

    /// A listing on disk reads the whole folder, so the next few commits are looked for by name. `None` calls for a
    /// listing, which now and then is needed anyway to see past a gap.
    async fn step_from(&self, before: Option<Seen>) -> Result<Option<Seen>> {
        let is_fresh = |seen: &Seen| self.folder.local_path().is_some() && seen.listed.elapsed() < LISTING_INTERVAL;
        let Some(before) = before.filter(is_fresh) else { return Ok(None) };
        let mut seen = None;
        for version in before.version..before.version + MOST_STEPS {
            let commit = self.commit_location(Version(version));
            if if_found(&commit, commit.store().head(commit.prefix()).await)?.is_none() {
                return Ok(seen);
            }
            seen = Some(Seen { version, ..before });
        }
        Ok(None)
    }

    async fn list_from(&self, before: Option<Seen>) -> Result<Option<Seen>> {
        let mut latest = match before {
            Some(seen) => Listing::read(&self.folder, seen.version).await?.latest(),
            None => None,
        };
        if latest.is_none() {
            latest = self.list_for(None).await?.latest();
        }
        Ok(latest.map(|version| Seen { version, listed: Instant::now() }))
    }

    pub async fn latest_version(&self) -> Result<Version> {
        self.try_latest_version().await?.ok_or_else(|| self.no_table())
    }

    /// The oldest version that has a snapshot.
    pub async fn earliest_version(&self) -> Result<Version> {
        Listing::read(&self.folder, 0).await?.earliest().map(Version).ok_or_else(|| self.no_table())
    }

    /// A version's commit, or `None` if the log does not have it.
    pub async fn commit(&self, version: Version) -> Result<Option<Commit>> {
        let location = self.commit_location(version);
        let Some((file, json)) = get(&location).await? else { return Ok(None) };
        let commit = blocking(move || Commit::parse(version, file, &json)).await;
        commit.map(Some).map_err(|error| error.about(location))
    }

    /// The commits of these versions, in order. One that is missing is a `HistoryLost` error.
    pub fn commits(&self, versions: RangeInclusive<Version>) -> BoxStream<'static, Result<Commit>> {
        self.read_commits(versions.start().0..=versions.end().0)
    }

    /// Fills in the sizes and partition values that a writer may leave out of its removes. `before` is the table's
    /// metadata before the commit.
    pub async fn complete_removes(&self, commit: &mut Commit, before: &Metadata) -> Result<()> {
        let mut earlier = None;
        for file in &mut commit.files {
            let FileAction::Remove(remove) = file else { continue };
            if before.partition_columns.is_empty() {
                remove.partition_values.get_or_insert_default();
            }
            if !remove.data_change || (remove.size.is_some() && remove.partition_values.is_some()) {
                continue;
            }
            if earlier.is_none() {
                let snapshot = self.snapshot(Some(Version(commit.version.0.saturating_sub(1)))).await?;
                earlier = Some(snapshot.into_files().map(|add| (add.path.clone(), add)).collect::<HashMap<_, _>>());
            }
            match earlier.as_mut().and_then(|files| files.remove(&remove.path)) {
                Some(add) => (remove.size, remove.partition_values) = (Some(add.size), Some(add.partition_values)),
                // The file was not in the table, so no rows left it.
                None => remove.data_change = false,
            }
        }
        Ok(())
    }

    pub(crate) fn read_commits(
        &self,
        versions: impl Iterator<Item = u64> + Send + 'static,
    ) -> BoxStream<'static, Result<Commit>> {
        let log = self.clone();
        let read = move |version| {
            let log = log.clone();
            async move { log.commit(Version(version)).await?.ok_or_else(|| log.missing(version)) }
        };
        futures::stream::iter(versions).map(read).buffered(COMMITS_IN_FLIGHT).boxed()
    }

    /// Lists enough to rebuild `version`, or the newest. `_last_checkpoint` is only a hint of where to start.
    pub(crate) async fn list_for(&self, version: Option<u64>) -> Result<Listing> {
        #[derive(Deserialize)]
        struct LastCheckpoint {
            version: u64,
        }
        let version = version.unwrap_or(u64::MAX);
        let hint = get(&self.folder.join("_last_checkpoint")?).await?;
        let hint = hint.and_then(|(_, json)| serde_json::from_slice::<LastCheckpoint>(&json).ok());
        if let Some(hint) = hint.filter(|hint| hint.version <= version) {
            let listing = Listing::read(&self.folder, hint.version).await?;
            if listing.checkpoint_for(version).is_some() {
                return Ok(listing);
            }
        }
        Listing::read(&self.folder, 0).await
    }

    pub(crate) fn no_table(&self) -> Error {
        Error::config(format!("there is no Delta table at {}", self.table))
            .help("give the folder that holds `_delta_log`")
    }

    pub(crate) fn missing(&self, version: u64) -> Error {
        Error::history_lost(format!("version {version} is missing from the log of {}", self.table))
            .help("start from a snapshot or from a later version")
    }
}

async fn get(location: &Location) -> Result<Option<(ObjectMeta, bytes::Bytes)>> {
    let read = async {
        let reply = location.store().get(location.prefix()).await?;
        Ok((reply.meta.clone(), reply.bytes().await?))
    };
    if_found(location, read.await)
}
