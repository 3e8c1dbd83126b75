//! Fixes what `start: latest` means: the table's head when the stream first started, or first ran after a reset.
//!
//! Invariant: the start is written to the checkpoint before the sink is tried. If the sink is down for an hour, that
//! hour's changes are still delivered.

use deltatap_core::{Epoch, Position, Result, Start, Table};

use crate::{Stream, positions::CheckpointFile};

/// Makes sure that the checkpoint's `latest_start` is set, unless the stream has progress and so no longer needs it.
pub(super) async fn fix_start(stream: &Stream, table: &Table, epoch: Epoch) -> Result<()> {
    let mut file = stream.checkpoint.read(&stream.id).await?;
    if file.position.as_ref().is_some_and(Position::has_progress) {
        return Ok(());
    }
    if file.latest_start.is_some() {
        return renew_after_reset(stream, file, table, epoch).await;
    }
    // Until it has run under this name, a renamed stream's first start is that of its former name.
    if file.epoch == Epoch::default() {
        for former in stream.names().renamed_from() {
            file.latest_start = file.latest_start.or(stream.checkpoint.read(former).await?.latest_start);
        }
    }
    if file.latest_start.is_none() {
        file.latest_start = Some(stream.source().begin(Start::Latest, table).await?);
    }
    file.latest_start_by = Some(epoch);
    stream.checkpoint.write(&file).await
}

/// Fixes the start anew if the one in `file` dates from before a reset.
///
/// A reset clears the start. But a run that the reset shut out may write its own start back a moment later. Opening
/// the sink notices that by comparing the two positions. This function covers a file that has no position to compare:
/// the start is out of date if the sink was reset by a later epoch than the one that wrote the start.
async fn renew_after_reset(stream: &Stream, mut file: CheckpointFile, table: &Table, epoch: Epoch) -> Result<()> {
    let Some(latest_start_by) = file.latest_start_by else { return Ok(()) };
    if latest_start_by >= epoch || file.position.is_some() {
        return Ok(());
    }
    let target = stream.sink.inspect(&stream.id).await?;
    let was_reset = target.position.is_some_and(|position| !position.has_progress());
    if !was_reset {
        return Ok(());
    }
    if target.epoch > latest_start_by {
        file.latest_start = Some(stream.source().begin(Start::Latest, table).await?);
    }
    // This run is about to store its own epoch in the sink. The next run must not take that epoch for a reset's.
    file.latest_start_by = Some(epoch);
    stream.checkpoint.write(&file).await
}
