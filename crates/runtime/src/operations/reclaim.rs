//! Takes a stream back when the process that took it over has gone. That happens when a shard restarts in the middle
//! of a change to the number of shards.
//!
//! Only the stream's progress can tell, so a slow owner may be taken for gone. That is safe: the new epoch shuts it
//! out.

use std::sync::Arc;

use deltatap_core::{Epoch, Position, Result};
use tracing::{debug, warn};

use crate::{Phase, Stream, epoch::above, progress::IDLE_COMMIT_INTERVAL, resume::Review, take_epoch};

/// How many further looks must find the same overdue position.
const LOOKS: u32 = 4;

/// A stored position that is behind the table.
#[derive(Clone, Copy, PartialEq)]
struct Overdue {
    owner: Epoch,
    sequence: u64,
}

/// Waits until the stream has been behind its table for minutes with no commit, and gives an epoch to run it with.
pub async fn reclaim(stream: &Arc<Stream>) -> Epoch {
    let usual_delay = stream.poller.interval().saturating_add(stream.batch_interval().unwrap_or_default());
    // The wait doubles each time, so that two processes cannot keep cutting each other's long batch short.
    let factor = 2u32.saturating_pow(stream.status.borrow().reclaimed);
    let patience = usual_delay.saturating_add(2 * IDLE_COMMIT_INTERVAL).saturating_mul(factor);
    let mut last_seen = None;
    let mut unchanged_looks = 0;
    loop {
        tokio::time::sleep(patience / LOOKS).await;
        let seen = look(stream).await.unwrap_or_else(|error| {
            debug!(%error, "cannot look at {}", stream.id);
            None
        });
        unchanged_looks = if seen == last_seen { unchanged_looks + 1 } else { 0 };
        last_seen = seen;
        if let Some(Overdue { owner, .. }) = seen
            && unchanged_looks >= LOOKS
            && let Ok(epoch) = take_epoch(std::slice::from_ref(stream)).await
        {
            warn!("{}: taking it back, since the newer process delivers nothing", stream.id);
            stream.status.send_modify(|status| {
                status.phase = Phase::Starting;
                status.reclaimed += 1;
            });
            return epoch.max(above(owner));
        }
    }
}

/// `None` if the stream has caught up, or must be left alone because it was reset or given other settings.
async fn look(stream: &Stream) -> Result<Option<Overdue>> {
    let positions = stream.positions();
    let names = stream.names();
    let (stored, table) = tokio::try_join!(positions.inspect(&names), stream.source().describe())?;
    let target = stored.target;
    let overdue = Overdue { owner: target.epoch, sequence: Position::sequence_of(target.position.as_ref()) };
    let Some(position) = &target.position else { return Ok(Some(overdue)) };
    let review = Review::new(stream, &table);
    let Some(cursor) = review.stored_cursor(&target).await? else { return Ok(None) };
    let is_overdue = stream.source().is_behind(&cursor, &table.head)? && position.recipe == review.ours().recipe;
    Ok(is_overdue.then_some(overdue))
}
