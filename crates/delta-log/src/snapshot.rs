//! Rebuilds a table's state from a checkpoint and the commits after it.

use std::{collections::BTreeMap, sync::Arc};

use deltatap_core::{Error, Result, Version};
use deltatap_storage::if_found;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::{
    Add, Commit, DeletionVector, DeltaLog, FileAction, Metadata, Protocol, Txn,
    checkpoint::{self, Wanted},
    listing::Listing,
};

/// A table at one version, without its files. Whether it is readable is for [`Protocol::check_readable`] to say.
#[derive(Debug, Clone)]
pub struct Header {
    pub version: Version,
    /// Unknown if only a checkpoint is left of this version.
    pub timestamp: Option<i64>,
    pub protocol: Arc<Protocol>,
    pub metadata: Arc<Metadata>,
    commit_file: Option<ObjectMeta>,
}

/// A table at one version.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub header: Header,
    files: BTreeMap<FileKey, Add>,
    txns: BTreeMap<String, Txn>,
}

/// A path, and the place of its deletion vector.
type FileKey = (String, Option<(String, Option<u32>)>);

impl Header {
    fn empty(version: u64) -> Self {
        let (protocol, metadata) = Default::default();
        Self { version: Version(version), timestamp: None, protocol, metadata, commit_file: None }
    }

    /// Moves on to `commit`, which must be the next one.
    pub fn apply(&mut self, commit: &Commit) {
        self.stand_at(commit);
        self.replace(commit.protocol.clone(), commit.metadata.clone());
    }

    fn stand_at(&mut self, commit: &Commit) {
        (self.version, self.timestamp) = (commit.version, Some(commit.timestamp));
        self.commit_file = Some(commit.file.clone());
    }

    fn replace(&mut self, protocol: Option<Protocol>, metadata: Option<Metadata>) {
        self.protocol = protocol.map_or_else(|| self.protocol.clone(), Arc::new);
        self.metadata = metadata.map_or_else(|| self.metadata.clone(), Arc::new);
    }

    fn check_whole(&self, log: &DeltaLog) -> Result<()> {
        if *self.protocol == Protocol::default() || *self.metadata == Metadata::default() {
            let message = format!("{} has no protocol or no metadata at version {}", log.location(), self.version);
            return Err(Error::failed(message).help("restore its log from a backup"));
        }
        Ok(())
    }
}

impl Snapshot {
    /// The table's data files, by path.
    pub fn files(&self) -> impl ExactSizeIterator<Item = &Add> {
        self.files.values()
    }

    pub fn into_files(self) -> impl ExactSizeIterator<Item = Add> {
        self.files.into_values()
    }

    /// The newest transaction of each application, by its id.
    pub fn txns(&self) -> &BTreeMap<String, Txn> {
        &self.txns
    }

    /// Moves on to `commit`, which must be the next one.
    pub fn apply(&mut self, commit: Commit) {
        self.header.apply(&commit);
        self.absorb(commit.files, commit.txns);
    }

    fn absorb(&mut self, files: Vec<FileAction>, txns: Vec<Txn>) {
        // A commit's actions have no order, and an add outlives a remove of the same file.
        for file in &files {
            if let FileAction::Remove(remove) = file {
                self.files.remove(&key(&remove.path, &remove.deletion_vector));
            }
        }
        for file in files {
            if let FileAction::Add(add) = file {
                self.files.insert(key(&add.path, &add.deletion_vector), add);
            }
        }
        self.txns.extend(txns.into_iter().map(|txn| (txn.app_id.clone(), txn)));
    }
}

/// Writers differ in which characters they escape, so paths compare decoded.
pub(crate) fn key(path: &str, vector: &Option<DeletionVector>) -> FileKey {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
    (path, vector.as_ref().map(|vector| (vector.path_or_inline_dv.clone(), vector.offset)))
}

impl DeltaLog {
    /// The table at `version`, or at the newest. A version that was cleaned away is a `HistoryLost` error, and one
    /// that is yet to come a `Config` error.
    pub async fn snapshot(&self, version: Option<Version>) -> Result<Snapshot> {
        let (listing, version) = self.locate(version).await?;
        let mut snapshot = Snapshot { header: Header::empty(version), files: BTreeMap::new(), txns: BTreeMap::new() };
        let mut next = 0;
        if let Some((at, parts)) = listing.checkpoint_for(version) {
            checkpoint::read(&self.folder, parts, Wanted::Everything, &mut |actions| {
                snapshot.header.replace(actions.protocol, actions.metadata);
                snapshot.absorb(actions.files, actions.txns);
            })
            .await?;
            next = at + 1;
        }
        self.replay(&mut snapshot, next, version).await?;
        self.finish(&mut snapshot.header).await?;
        Ok(snapshot)
    }

    /// As [`snapshot`](Self::snapshot), but reads no more than it takes to find the protocol and the metadata.
    pub async fn header(&self, version: Option<Version>) -> Result<Header> {
        let (listing, version) = self.locate(version).await?;
        let checkpoint = listing.checkpoint_for(version);
        let mut header = Header::empty(version);
        let (mut protocol, mut metadata) = (None, None);
        let mut commits = self.read_commits((checkpoint.map_or(0, |(at, _)| at + 1)..=version).rev());
        while (protocol.is_none() || metadata.is_none())
            && let Some(commit) = commits.try_next().await?
        {
            if commit.version == header.version {
                header.stand_at(&commit);
            }
            (protocol, metadata) = (protocol.or(commit.protocol), metadata.or(commit.metadata));
        }
        if let Some((_, parts)) = checkpoint.filter(|_| protocol.is_none() || metadata.is_none()) {
            let mut take = |actions: crate::commit::Actions| header.replace(actions.protocol, actions.metadata);
            checkpoint::read(&self.folder, parts, Wanted::Header, &mut take).await?;
        }
        header.replace(protocol, metadata);
        self.finish(&mut header).await?;
        Ok(header)
    }

    /// Moves `snapshot` to `version`, or to the newest. Where it can, it reads only the commits in between.
    pub async fn update(&self, snapshot: &mut Snapshot, version: Option<Version>) -> Result<()> {
        let from = snapshot.header.version.0;
        let listing = Listing::read(&self.folder, from).await?;
        let reachable = |to: &u64| *to >= from && (from..=*to).all(|version| listing.commits.contains_key(&version));
        match version.map(|version| version.0).or(listing.latest()).filter(reachable) {
            Some(to) if self.still_holds(&snapshot.header).await? => self.replay(snapshot, from + 1, to).await,
            _ => self.snapshot(version).await.map(|fresh| *snapshot = fresh),
        }
    }

    /// Whether the commit that `header` was read from is still there. If not, the table may have been made again.
    pub async fn still_holds(&self, header: &Header) -> Result<bool> {
        let location = self.commit_location(header.version);
        let now = if_found(&location, location.store().head(location.prefix()).await)?;
        Ok(now.is_some() && now == header.commit_file)
    }

    async fn replay(&self, snapshot: &mut Snapshot, first: u64, last: u64) -> Result<()> {
        let mut commits = self.read_commits(first..=last);
        while let Some(commit) = commits.try_next().await? {
            snapshot.apply(commit);
        }
        Ok(())
    }

    /// A checkpoint does not say when its version was committed.
    async fn finish(&self, header: &mut Header) -> Result<()> {
        if header.commit_file.is_none()
            && let Some(commit) = self.commit(header.version).await?
        {
            header.stand_at(&commit);
        }
        header.check_whole(self)
    }

    async fn locate(&self, version: Option<Version>) -> Result<(Listing, u64)> {
        let listing = self.list_for(version.map(|version| version.0)).await?;
        let latest = listing.latest().ok_or_else(|| self.no_table())?;
        let version = version.map_or(latest, |version| version.0);
        let table = self.location();
        if version > latest {
            return Err(Error::config(format!("{table} has no version {version}"))
                .help(format!("its newest version is {latest}")));
        }
        if let Some(earliest) = listing.earliest().filter(|earliest| *earliest > version) {
            let message = format!("{table} no longer has version {version}; its history starts at {earliest}");
            return Err(Error::history_lost(message).help("start from a snapshot or from a later version"));
        }
        Ok((listing, version))
    }
}
