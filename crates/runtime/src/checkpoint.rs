//! The checkpoint: one readable JSON file per stream, replaced atomically and synced.
//!
//! A sink that holds its position overrules this file. For any other sink the file is the authority.

use std::sync::Arc;

use deltatap_core::{Cursor, Epoch, ErrorKind, Position, Result, StreamId, read_stored};
use deltatap_storage::{Location, classify};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};

use crate::{Stream, file_name};

const FORMAT: u32 = 1;
const CONCURRENT_READS: usize = 16;

#[derive(Clone)]
pub struct Checkpoint(Location);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    stream: StreamId,
    pub(crate) epoch: Epoch,
    pub(crate) position: Option<Position>,
    /// What `start: latest` meant at the first start, in case the sink was down then, or goes back to before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) began: Option<Cursor>,
    /// The end of a batch that may have been delivered, so that a replay has the same rows and id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) delivering: Option<Cursor>,
    /// The dead letters since the sink last took a row, so that restarts cannot drain a table into them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) refused: Option<u64>,
}

impl Record {
    fn parse(file: &Location, json: &[u8]) -> Result<Self> {
        let record: Self = read_stored(&format!("the checkpoint file {file}"), FORMAT, json)?;
        // Reading the position alone checks its own format.
        record.position.as_ref().map(|position| Position::from_json(&position.to_json())).transpose()?;
        Ok(record)
    }
}

impl Checkpoint {
    pub fn new(folder: Location) -> Self {
        Self(folder)
    }

    fn file(&self, stream: &StreamId) -> Result<Location> {
        self.0.join(&format!("{}.json", file_name(stream)))
    }

    /// A blank record if there is no file.
    pub(crate) async fn read(&self, stream: &StreamId) -> Result<Record> {
        let file = self.file(stream)?;
        match async { file.store().get(file.prefix()).await?.bytes().await }.await {
            Ok(json) => Record::parse(&file, &json).map_err(|error| {
                if error.kind() == ErrorKind::Data {
                    error.help("restore or delete it; only a console or HTTP sink starts again without it")
                } else {
                    error
                }
            }),
            Err(object_store::Error::NotFound { .. }) => Ok(Record {
                format: FORMAT,
                stream: stream.clone(),
                epoch: Epoch::default(),
                position: None,
                began: None,
                delivering: None,
                refused: None,
            }),
            Err(error) => Err(classify(&file, error).about("cannot read the checkpoint")),
        }
    }

    pub(crate) async fn write(&self, record: &Record) -> Result<()> {
        let file = self.file(&record.stream)?;
        let json = serde_json::to_vec_pretty(record).expect("a record has only string keys");
        let written = file.store().put(file.prefix(), json.into()).await;
        written.map(drop).map_err(|error| classify(&file, error).about("cannot write the checkpoint"))
    }
}

/// The epoch of a run of `streams`: above every one that their checkpoints know, and no lower than the clock, so that
/// it rises even when they are lost.
pub async fn take_epoch(streams: &[Arc<Stream>]) -> Result<Epoch> {
    let reads: Vec<_> = streams.iter().map(|stream| stream.checkpoint.read(&stream.id)).collect();
    let records = futures::stream::iter(reads).buffer_unordered(CONCURRENT_READS);
    let clock = Epoch(chrono::Utc::now().timestamp_micros());
    records.try_fold(clock, async |epoch, record| Ok(epoch.max(Epoch(record.epoch.0.saturating_add(1))))).await
}
