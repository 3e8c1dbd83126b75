//! Chooses the epoch of a run. An epoch is the time in microseconds, or more if the checkpoint knows a later one.
//!
//! Invariant: a run's epoch is above every epoch in its checkpoint. An earlier run's epoch may be missing there, because
//! the checkpoint was lost or because that run stored no position. Then only the clock tells the two apart. If the clock
//! is wrong, the later run is refused and says why. No row is harmed.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use deltatap_core::{Epoch, Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt};

use crate::Stream;

const CONCURRENT_READS: usize = 16;

/// The epoch of a run of `streams`: above every one that their checkpoints know, and no lower than the clock.
pub async fn take_epoch(streams: &[Arc<Stream>]) -> Result<Epoch> {
    let reads: Vec<_> = streams.iter().map(|stream| stream.checkpoint.read(&stream.id)).collect();
    let files = futures::stream::iter(reads).buffer_unordered(CONCURRENT_READS);
    files.try_fold(clock(), async |epoch, file| Ok(epoch.max(above(file.epoch)))).await
}

pub(crate) fn above(epoch: Epoch) -> Epoch {
    Epoch(epoch.0.saturating_add(1))
}

/// A better error for a run that was refused as the older one, if the stored epoch lies in the future. There may then
/// be no newer process at all, only a clock that is or was wrong.
pub(crate) async fn clock_error(stream: &Stream) -> Option<Error> {
    let stored = stream.positions().highest_epoch(&stream.names()).await.ok()?;
    let now = clock();
    if stored <= now {
        return None;
    }
    let message = format!(
        "the stream was last opened by a process whose clock said {}, and this machine's clock says {}, so this run \
         counts as the older one",
        as_time(stored),
        as_time(now)
    );
    Some(Error::new(ErrorKind::Replaced, message).help(
        "if this clock is slow, correct it; otherwise run with that process's checkpoint, or wait until that time, or \
         run `deltatap reset` to start again",
    ))
}

fn clock() -> Epoch {
    Epoch(Utc::now().timestamp_micros())
}

fn as_time(epoch: Epoch) -> String {
    let time = DateTime::from_timestamp_micros(epoch.0);
    time.map_or_else(|| epoch.to_string(), |time| time.to_rfc3339_opts(SecondsFormat::Secs, true))
}
