//! Lets the streams of one table share what they download.
//!
//! A download is kept until every stream has had it. One that lags finds it gone, and fetches it again, so no stream
//! ever waits for another's sink.

use std::{
    ops::Range,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use async_trait::async_trait;
use bytes::Bytes;
use deltatap_core::{Result, Secret, Timestamp, Version, tasks::spawned};
use indexmap::IndexMap;
use tokio::sync::OnceCell;

use super::{Blob, Commit, DataFile, Definition, FileKind, Listing, Log, SnapshotRequest};
use crate::trail::Footprint;

/// For all tables together.
const KEPT_BYTES: u64 = 16 << 20;
/// What an entry costs beside its bytes, which also bounds how many there are.
const OVERHEAD: u64 = 4 << 10;

static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Kept {
    /// The oldest first.
    entries: IndexMap<(Name, Option<Range<u64>>), Entry>,
    bytes: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    table: u64,
    file: Arc<str>,
    /// For a deletion vector: a file has another in each version, and two where it is both removed and added.
    vector: Option<(Version, bool)>,
}

struct Entry {
    download: Arc<OnceCell<Bytes>>,
    cost: u64,
    readers_left: usize,
}

pub(crate) struct SharedDownloads {
    log: Box<dyn Log>,
    table: u64,
    readers: usize,
}

struct SharedBlob {
    blob: Arc<dyn Blob>,
    name: Name,
    size: u64,
    readers: usize,
}

impl SharedDownloads {
    pub(crate) fn between(readers: usize, log: Box<dyn Log>) -> Box<dyn Log> {
        static TABLES: AtomicU64 = AtomicU64::new(0);
        if readers > 1 { Box::new(Self { log, table: TABLES.fetch_add(1, Ordering::Relaxed), readers }) } else { log }
    }

    fn share(&self, version: Version, files: &mut [DataFile]) {
        for file in files {
            let name = Name { table: self.table, file: file.id.as_str().into(), vector: None };
            let wrap = |blob: &mut Arc<dyn Blob>, name| {
                *blob = Arc::new(SharedBlob { blob: blob.clone(), name, size: file.size, readers: self.readers });
            };
            if let Some(blob) = file.vector.as_mut().and_then(|vector| vector.file.as_mut()) {
                wrap(blob, Name { vector: Some((version, file.kind == FileKind::Remove)), ..name.clone() });
            }
            wrap(&mut file.data, name);
        }
    }
}

#[async_trait]
impl Log for SharedDownloads {
    async fn head(&self) -> Result<Version> {
        self.log.head().await
    }

    async fn definition(&self, version: Option<Version>) -> Result<(Version, Definition)> {
        self.log.definition(version).await
    }

    async fn snapshot(&self, request: SnapshotRequest<'_>) -> Result<Listing> {
        let mut listing = self.log.snapshot(request).await?;
        self.share(listing.version, &mut listing.files);
        Ok(listing)
    }

    async fn commits(&self, first: Version, last: Version) -> Result<Vec<Commit>> {
        let mut commits = self.log.commits(first, last).await?;
        commits.iter_mut().for_each(|commit| self.share(commit.version, &mut commit.files));
        Ok(commits)
    }

    async fn footprints(&self, first: Version, last: Version) -> Result<Vec<Footprint>> {
        self.log.footprints(first, last).await
    }

    async fn try_changes(&self, newest: Version) -> Result<()> {
        self.log.try_changes(newest).await
    }

    async fn version_since(&self, time: Timestamp) -> Result<Option<Version>> {
        self.log.version_since(time).await
    }
}

impl SharedBlob {
    fn download(&self, range: &Option<Range<u64>>, mut kept: MutexGuard<'_, Kept>) -> Arc<OnceCell<Bytes>> {
        let key = (self.name.clone(), range.clone());
        if let Some((index, _, entry)) = kept.entries.get_full_mut(&key) {
            let download = entry.download.clone();
            entry.readers_left -= 1;
            if entry.readers_left == 0 {
                kept.forget(index);
            }
            return download;
        }
        let (download, cost) =
            (Arc::default(), OVERHEAD + range.as_ref().map_or(self.size, |range| range.end - range.start));
        kept.entries.insert(key, Entry { download: Arc::clone(&download), cost, readers_left: self.readers - 1 });
        kept.bytes += cost;
        while kept.bytes > KEPT_BYTES {
            kept.forget(0);
        }
        download
    }
}

impl Kept {
    fn forget(&mut self, index: usize) {
        self.bytes -= self.entries.shift_remove_index(index).map_or(0, |(_, entry)| entry.cost);
    }
}

#[async_trait]
impl Blob for SharedBlob {
    async fn read(&self, range: Option<Range<u64>>) -> Result<Bytes> {
        let download = self.download(&range, KEPT.lock().expect("no panic holds the lock"));
        // On a task of its own, so that the others get it even if this stream stops asking for rows.
        let blob = self.blob.clone();
        spawned(async move { download.get_or_try_init(|| blob.read(range)).await.cloned() }).await
    }

    async fn url(&self) -> Result<Secret> {
        self.blob.url().await
    }
}
