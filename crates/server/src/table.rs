//! A shared table's log, with enough remembered that a follower's requests read only new commits.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, Utc};
use deltatap_core::{ErrorKind, Timestamp, Version};
use deltatap_delta_log::{DeltaLog, Header, Snapshot};
use deltatap_sharing::TableName;
use futures::TryStreamExt;
use tokio::sync::Mutex;

use crate::{SharedTable, catalog::key_of, failure::Failure, signing::hash};

const HEADERS_KEPT: usize = 64;
/// Further than this from a known header, starting at a checkpoint is likely to be quicker.
const LONGEST_REPLAY: u64 = 100;

pub(crate) struct ServedTable {
    pub name: TableName,
    /// The parts of the name, in lower case.
    pub key: [String; 3],
    /// Stands for the name in listings and URLs.
    pub id: String,
    pub history: bool,
    pub relay: bool,
    pub log: DeltaLog,
    snapshot: Mutex<Option<Arc<Snapshot>>>,
    headers: Mutex<BTreeMap<u64, Header>>,
}

impl ServedTable {
    pub(crate) fn new(SharedTable { name, location, history, relay }: SharedTable) -> Self {
        let key = key_of(&name);
        let id = hex::encode(&hash(&key.join("/"))[..16]);
        let (snapshot, headers) = Default::default();
        Self { name, key, id, history, relay, log: DeltaLog::new(location), snapshot, headers }
    }

    pub(crate) fn require_history(&self) -> Result<(), Failure> {
        let refusal = || Failure::invalid(format!("history sharing is not enabled on table {}", self.name));
        self.history.then_some(()).ok_or_else(refusal)
    }

    pub(crate) async fn latest(&self) -> Result<u64, Failure> {
        Ok(self.log.try_latest_version().await?.ok_or_else(Failure::no_log)?.0)
    }

    pub(crate) async fn first_version_since(&self, timestamp: &str) -> Result<u64, Failure> {
        let version = self.log.version_at_or_after(parse_time(timestamp)?).await?;
        let too_late =
            || Failure::invalid(format!("The timestamp {timestamp} is after the latest version of the table"));
        Ok(version.ok_or_else(too_late)?.0)
    }

    pub(crate) async fn last_version_until(&self, timestamp: &str) -> Result<u64, Failure> {
        match self.log.version_at_or_before(parse_time(timestamp)?).await {
            Err(error) if error.kind() == ErrorKind::Config => {
                Err(Failure::invalid(format!("The timestamp {timestamp} is before the earliest version of the table")))
            }
            version => Ok(version?.0),
        }
    }

    pub(crate) async fn snapshot(&self, version: u64) -> deltatap_core::Result<Arc<Snapshot>> {
        let version = Version(version);
        let mut cached = self.snapshot.lock().await;
        let snapshot = match cached.take() {
            Some(same) if same.header.version == version && self.log.still_holds(&same.header).await? => same,
            Some(mut other) => {
                self.log.update(Arc::make_mut(&mut other), Some(version)).await?;
                other
            }
            None => Arc::new(self.log.snapshot(Some(version)).await?),
        };
        Ok(cached.insert(snapshot).clone())
    }

    pub(crate) async fn header(&self, version: u64) -> deltatap_core::Result<Header> {
        let near = version.saturating_sub(LONGEST_REPLAY)..=version;
        let known = self.headers.lock().await.range(near).next_back().map(|(_, header)| header.clone());
        let header = match known {
            Some(mut header) if self.log.still_holds(&header).await? => {
                let mut commits = self.log.commits(Version(header.version.0 + 1)..=Version(version));
                while let Some(commit) = commits.try_next().await? {
                    header.apply(&commit);
                }
                header
            }
            _ => self.log.header(Some(Version(version))).await?,
        };
        let mut headers = self.headers.lock().await;
        if headers.len() >= HEADERS_KEPT {
            // The newest serves polls. Of the others, those asked for next are as likely to be old as recent.
            *headers = headers.pop_last().into_iter().collect();
        }
        headers.insert(version, header.clone());
        Ok(header)
    }
}

fn parse_time(text: &str) -> Result<Timestamp, Failure> {
    let time = text.parse::<DateTime<Utc>>();
    time.map(Timestamp).map_err(|_| Failure::invalid("a timestamp must have the form 2030-01-31T00:00:00Z"))
}
