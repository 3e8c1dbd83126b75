//! Commits positions through an open writer, and keeps the checkpoint in step.
//!
//! Invariant: every commit has the next sequence number, and reaches the sink before the checkpoint. A crash between
//! the two leaves the checkpoint behind, which is harmless because the sink's position counts.

use std::sync::Arc;

use deltatap_core::{
    Accepted, Advance, Cursor, Epoch, Layout, PartialBatch, Position, Result, Staged, StreamId, Writer, WriterLimits,
};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::checkpoint::{Checkpoint, CheckpointFile, SentRows};

pub(crate) struct Committer {
    /// Tasks that stage batches share the writer. Preparing it needs it alone.
    writer: Arc<RwLock<Box<dyn Writer>>>,
    prepared_for: Option<Layout>,
    checkpoint: Checkpoint,
    /// What the checkpoint holds, or will hold after its next write.
    file: CheckpointFile,
    sink_holds_position: bool,
}

impl Committer {
    pub(super) fn new(
        writer: Box<dyn Writer>,
        checkpoint: Checkpoint,
        file: CheckpointFile,
        sink_holds_position: bool,
    ) -> Self {
        Self { writer: Arc::new(RwLock::new(writer)), prepared_for: None, checkpoint, file, sink_holds_position }
    }

    pub(crate) fn stream(&self) -> &StreamId {
        &self.file.stream
    }

    /// The writer, to stage a batch with. It can be moved into a task.
    pub(crate) async fn writer(&self) -> OwnedRwLockReadGuard<Box<dyn Writer>> {
        self.writer.clone().read_owned().await
    }

    pub(crate) async fn writer_limits(&self) -> WriterLimits {
        self.writer.read().await.limits()
    }

    /// Prepares the writer, unless it is ready for `layout` already.
    pub(crate) async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        if self.prepared_for.as_ref() != Some(layout) {
            self.writer.write().await.prepare(layout).await?;
            self.prepared_for = Some(layout.clone());
        }
        Ok(())
    }

    /// Commits `to`, together with `staged` rows if there are any.
    pub(crate) async fn commit(&mut self, staged: Option<Box<dyn Staged>>, to: Position) -> Result<()> {
        self.commit_to_sink(staged, to).await?;
        self.file.delivering = None;
        self.file.sent = None;
        self.write_checkpoint().await
    }

    /// Commits `to` as the progress of a former name. If that name was in the middle of a batch, so is this one now.
    pub(crate) async fn adopt(&mut self, former: CheckpointFile, to: Position) -> Result<()> {
        let partial_batch = former.position.and_then(|position| position.partial_batch);
        self.commit_to_sink(None, Position { partial_batch, ..to }).await?;
        self.file.delivering = former.delivering;
        self.file.sent = former.sent;
        self.file.reset = former.reset;
        self.write_checkpoint().await
    }

    async fn commit_to_sink(&mut self, staged: Option<Box<dyn Staged>>, to: Position) -> Result<()> {
        let from = self.sequence();
        let to = Position { sequence: from + 1, ..to };
        let advance = Advance { from, to: to.clone() };
        match staged {
            Some(staged) => staged.commit(advance).await?,
            None => self.writer.read().await.advance(advance).await?,
        }
        self.file.position = Some(to);
        Ok(())
    }

    pub(crate) async fn write_checkpoint(&self) -> Result<()> {
        if self.sink_holds_position {
            return self.checkpoint.write(&self.file).await;
        }
        // Only here can a replaced process find out, so it may deliver one more batch. Such a sink is at least once.
        self.checkpoint.write_unless_replaced(&self.file).await
    }

    /// The sequence of the stored position, or 0 for none.
    pub(crate) fn sequence(&self) -> u64 {
        Position::sequence_of(self.file.position.as_ref())
    }

    /// What `start: latest` meant when the stream first started.
    pub(crate) fn latest_at_first_start(&self) -> Option<&Cursor> {
        self.file.latest_start.as_ref()
    }

    /// The end of a batch that an earlier session delivered in part, or may have. It must be planned again exactly.
    pub(crate) fn batch_to_replay(&self) -> Option<&Cursor> {
        self.partial_batch().map(|partial| &partial.end).or(self.file.delivering.as_ref())
    }

    /// How much of that batch is committed, if it was being cut into slices.
    pub(crate) fn partial_batch(&self) -> Option<&PartialBatch> {
        self.file.position.as_ref()?.partial_batch.as_ref()
    }

    /// For a sink that holds no position, call this before the batch that ends at `end` is staged.
    pub(crate) async fn announce(&mut self, end: &Cursor) -> Result<()> {
        self.file.delivering = Some(end.clone());
        self.write_checkpoint().await
    }

    /// Gives up replaying a batch that was announced. One that is partly committed must still be finished.
    pub(crate) fn forget_announced_batch(&mut self) {
        self.file.delivering = None;
    }

    /// How much of the batch with this id the target is known to have accepted.
    pub(crate) fn accepted(&self, batch: &str) -> Accepted {
        self.file.sent.as_ref().filter(|sent| sent.batch == batch).map(|sent| sent.accepted).unwrap_or_default()
    }

    pub(crate) async fn save_accepted(&mut self, batch: &str, accepted: Accepted) -> Result<()> {
        let mut file = self.file.clone();
        file.sent = Some(SentRows { batch: batch.into(), accepted });
        self.checkpoint.write_unless_replaced(&file).await?;
        self.file = file;
        Ok(())
    }

    /// How many rows have been set aside since the sink last took one.
    pub(crate) fn dead_letters_in_a_row(&self) -> u64 {
        self.file.refused.unwrap_or_default()
    }

    /// Call this before a batch is committed, with how many of its rows the sink took and how many were set aside.
    pub(crate) fn count_dead_letters(&mut self, taken: u64, set_aside: u64) {
        let in_a_row = if taken > 0 { 0 } else { self.dead_letters_in_a_row() + set_aside };
        self.file.refused = (in_a_row > 0).then_some(in_a_row);
    }

    /// The epoch of the last reset, if the ids of batches depend on it.
    pub(crate) fn last_reset(&self) -> Option<Epoch> {
        self.file.reset.filter(|_| !self.sink_holds_position)
    }

    /// For a reset: forgets everything that only the checkpoint knows.
    pub(crate) async fn clear_checkpoint(&mut self) -> Result<()> {
        self.file.latest_start = None;
        self.file.delivering = None;
        self.file.sent = None;
        self.file.refused = None;
        self.file.reset = (!self.sink_holds_position).then_some(self.file.epoch);
        self.write_checkpoint().await
    }

    pub(crate) fn into_checkpoint_file(self) -> CheckpointFile {
        self.file
    }
}
