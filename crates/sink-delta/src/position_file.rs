//! A stream's epoch and position, stored as `_deltatap/<id>.json`.
//!
//! A `txn` action survives the cleaning of the log, but it holds only one number. A position needs more room, so the
//! number is the id of a file. Each commit of the stream writes a new file, and then deletes the one before.
//!
//! Invariant: a file is written before the `txn` that names it, and never changes. Later releases must read it.

use std::collections::{BTreeMap, HashMap};

use deltatap_core::{Epoch, Error, Position, Result, StreamId, Version, read_stored};
use deltatap_lake::{OWN_FOLDER, objects, stream_digest};
use deltatap_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{rewind::Landmarks, table::TargetTable};

const APP_PREFIX: &str = "deltatap-";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PositionFile {
    pub(crate) format: u32,
    pub(crate) stream: StreamId,
    pub(crate) epoch: Epoch,
    pub(crate) position: Option<Position>,
    /// The random id of the writer. Each opening of the stream makes a new one.
    pub(crate) writer: i64,
    /// The id of the stream's previous file. This file can be committed only while the stream's `txn` names that one.
    pub(crate) replaces: Option<i64>,
    /// The versions up to this one have been checked for a [rewind](crate::rewind). `rewound` holds the result.
    #[serde(rename = "seen")]
    pub(crate) checked_version: Version,
    /// Whether the rows that `position` stands for were taken away, as by a `RESTORE` or a `REPLACE TABLE`.
    pub(crate) rewound: bool,
    /// Reveals a rewind whose commit has been deleted from the log.
    #[serde(default)]
    pub(crate) landmarks: Landmarks,
}

/// The position file that a stream's newest `txn` names.
pub(crate) struct CurrentFile {
    pub(crate) id: i64,
    /// `None` if the file has been lost.
    pub(crate) contents: Option<PositionFile>,
}

/// Every stream's current position file, by the stream's [`app_id`].
pub(crate) type CurrentFiles = BTreeMap<String, CurrentFile>;

/// The application id of the stream's `txn` actions.
pub(crate) fn app_id(stream: &StreamId) -> String {
    format!("{APP_PREFIX}{}", stream_digest(stream))
}

pub(crate) fn random_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1) as i64
}

pub(crate) fn path(id: i64) -> String {
    format!("{OWN_FOLDER}/{id}.json")
}

/// The id in a position file's name, such as 42 in `42.json`. `None` for any other file.
pub(crate) fn id_in_name(name: &str) -> Option<i64> {
    name.strip_suffix(".json")?.parse().ok()
}

impl PositionFile {
    pub(crate) const FORMAT: u32 = 1;

    pub(crate) async fn read(root: &Location, id: i64) -> Result<Option<Self>> {
        let file = root.join(&path(id))?;
        let Some(json) = objects::read(&file).await? else { return Ok(None) };
        read_stored(&format!("the position file {file}"), Self::FORMAT, &json).map(Some)
    }

    /// Stores the file and returns its new id. A stream's first file is also used to check that the store honours
    /// conditional writes.
    pub(crate) async fn write(&self, root: &Location) -> Result<i64> {
        let id = random_id();
        let json = serde_json::to_vec(self).expect("a position file has only string keys");
        let file = root.join(&path(id))?;
        if !objects::create(&file, json.clone()).await? {
            return Err(Error::transient(format!("{file} exists already")));
        }
        if self.replaces.is_none() {
            objects::check_conditional_writes(&file, json).await?;
        }
        Ok(id)
    }

    /// Whether the position has a cursor. A stream that is new, or has been reset, has none, and so has no rows to
    /// lose.
    pub(crate) fn has_progress(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.cursor.is_some())
    }
}

/// Reads the current position file of every stream in the table.
///
/// A writer deletes its last file once it has committed the next. So if a file is missing, this brings `table` up to
/// date and tries again before it calls the file lost. The result belongs to the version that `table` is left at.
pub(crate) async fn read_current(table: &mut TargetTable) -> Result<CurrentFiles> {
    let root = table.root().clone();
    let mut by_id = HashMap::new();
    loop {
        let txns = table.snapshot.txns().values().filter(|txn| txn.app_id.starts_with(APP_PREFIX));
        let ids: Vec<_> = txns.map(|txn| (txn.app_id.clone(), txn.version)).collect();
        let unread: Vec<_> = ids.iter().map(|(_, id)| *id).filter(|id| !by_id.contains_key(id)).collect();
        if unread.is_empty() {
            let current = |(app_id, id)| (app_id, CurrentFile { id, contents: by_id.remove(&id).flatten() });
            return Ok(ids.into_iter().map(current).collect());
        }
        let reads = stream::iter(unread.clone()).map(|id| PositionFile::read(&root, id));
        let contents: Vec<_> = reads.buffered(objects::REQUESTS_IN_FLIGHT).try_collect().await?;
        if contents.iter().any(Option::is_none) {
            table.catch_up().await?;
        }
        by_id.extend(unread.into_iter().zip(contents));
    }
}
