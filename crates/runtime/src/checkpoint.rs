//! The checkpoint: one readable JSON file per stream, replaced atomically and synced.
//!
//! A sink that holds its position overrules this file. For any other sink the file is the authority.

use std::sync::Arc;

use deltatap_core::{Cursor, Epoch, ErrorKind, Position, Result, StreamId, read_stored};
use deltatap_storage::{Location, classify, if_found};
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
    pub(crate) stream: StreamId,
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

impl Checkpoint {
    pub fn new(folder: Location) -> Self {
        Self(folder)
    }

    fn file(&self, stream: &StreamId) -> Result<Location> {
        self.0.join(&format!("{}.json", file_name(stream)))
    }

    /// A blank record if there is no file.
    pub(crate) async fn read(&self, stream: &StreamId) -> Result<Record> {
        Ok(read_file(&self.file(stream)?).await?.unwrap_or_else(|| Record {
            format: FORMAT,
            stream: stream.clone(),
            epoch: Epoch::default(),
            position: None,
            began: None,
            delivering: None,
            refused: None,
        }))
    }

    /// The records of other streams whose names may differ from this one's only in letter case.
    pub(crate) async fn lookalikes(&self, stream: &StreamId) -> Result<Vec<Record>> {
        let listing = self.0.store().list_with_delimiter(Some(self.0.prefix())).await;
        let listing = listing.map_err(|error| classify(&self.0, error).about("cannot list the checkpoint"))?;
        let label = |name: &str| name.rsplit_once('-').map(|(label, _)| label.to_lowercase());
        let (ours, mut records) = (label(&file_name(stream)), Vec::new());
        for name in listing.objects.iter().filter_map(|file| file.location.filename()) {
            if name.ends_with(".json") && label(name) == ours {
                records.extend(read_file(&self.0.join(name)?).await?.filter(|record| record.stream != *stream));
            }
        }
        Ok(records)
    }

    pub(crate) async fn write(&self, record: &Record) -> Result<()> {
        let file = self.file(&record.stream)?;
        let json = serde_json::to_vec_pretty(record).expect("a record has only string keys");
        let written = file.store().put(file.prefix(), json.into()).await;
        written.map(drop).map_err(|error| classify(&file, error).about("cannot write the checkpoint"))
    }
}

async fn read_file(file: &Location) -> Result<Option<Record>> {
    let json = if_found(file, async { file.store().get(file.prefix()).await?.bytes().await }.await);
    let Some(json) = json.map_err(|error| error.about("cannot read the checkpoint"))? else { return Ok(None) };
    read_stored(&format!("the checkpoint file {file}"), FORMAT, &json).map(Some).map_err(|error| match error.kind() {
        ErrorKind::Data => error.help("restore or delete it; only a console or HTTP sink starts again without it"),
        _ => error,
    })
}

/// The epoch of a run of `streams`: above every one that their checkpoints know, and no lower than the clock, so that
/// it rises even when they are lost.
pub async fn take_epoch(streams: &[Arc<Stream>]) -> Result<Epoch> {
    let reads: Vec<_> = streams.iter().map(|stream| stream.checkpoint.read(&stream.id)).collect();
    let records = futures::stream::iter(reads).buffer_unordered(CONCURRENT_READS);
    let clock = Epoch(chrono::Utc::now().timestamp_micros());
    records.try_fold(clock, async |epoch, record| Ok(epoch.max(Epoch(record.epoch.0.saturating_add(1))))).await
}
