//! Hands a target over from a stream's former names to its present one.
//!
//! The present name copies the former name's position, and then releases that name, which leaves it with no progress.
//! A crash can come in between, and a process with the former name may still be running.
//!
//! Invariant: a stream delivers no row until each former name is shut out and released. So while a former name still
//! has progress, that progress describes the target, whatever the present name has stored.

use deltatap_core::{Cursor, Epoch, Error, Position, Result, StreamId, TargetState};

use super::review::Review;
use crate::{
    Stream,
    positions::{CheckpointFile, PositionStore, StoredState, StreamNames},
};

pub(super) struct Renaming<'a> {
    positions: PositionStore,
    names: StreamNames,
    review: &'a Review<'a>,
    epoch: Epoch,
    /// The sink's `shared` setting.
    is_target_shared: bool,
}

impl<'a> Renaming<'a> {
    pub(super) fn new(stream: &Stream, review: &'a Review<'a>, epoch: Epoch) -> Self {
        let is_target_shared = stream.policy.shared;
        Self { positions: stream.positions(), names: stream.names(), review, epoch, is_target_shared }
    }

    /// The cursor and the checkpoint file of a former name. It is shut out first, so that they can no longer change.
    pub(super) async fn take_progress_of(&self, former: &StreamId) -> Result<(Cursor, CheckpointFile)> {
        let (committer, stored) = self.positions.open(former, self.epoch).await?;
        match self.review.stored_cursor(&stored.target).await? {
            Some(cursor) => Ok((cursor, committer.into_checkpoint_file())),
            None => Err(Error::transient(format!("the stream {former} was reset while it was being adopted"))),
        }
    }

    /// Shuts out and releases the former names, even those that have committed nothing. Every session does this,
    /// because a crash may have cut it short. `is_new` says that the stream found no progress to go on from.
    ///
    /// If a former name turns out to have progress that must be adopted first, this stops and returns that name.
    pub(super) async fn release_former_names(&self, stored: &StoredState, is_new: bool) -> Result<Option<StreamId>> {
        for (former, position) in self.former_positions(stored).await? {
            // A released name has no table id, and a process with that name could start again beside a new stream.
            let concerns_us = match position {
                Some(position) => (is_new && position.is_released()) || self.review.is_of_our_table(&position).await?,
                None => true,
            };
            if !concerns_us {
                continue;
            }
            let (mut committer, StoredState { target, .. }) = self.positions.open(&former, self.epoch).await?;
            if let Some(theirs) = target.position.as_ref().filter(|position| position.has_progress()) {
                if target.target_gone || !self.review.is_of_our_table(theirs).await? {
                    continue;
                }
                if self.must_adopt(theirs, &target, is_new) {
                    return Ok(Some(former));
                }
            }
            committer.commit(None, self.review.ours().clone().released()).await?;
        }
        Ok(None)
    }

    /// Whether a former name's position, `theirs`, counts instead of our own. `target` is what that name found just
    /// now. Our own position is taken from it too, since the target may have been restored since we opened it.
    fn must_adopt(&self, theirs: &Position, target: &TargetState, is_new: bool) -> bool {
        let own = target.others.iter().find(|(id, position)| id == self.names.own() && position.has_progress());
        match own {
            // We have copied it, and only the release is left to do.
            Some((_, own)) if own.cursor == theirs.cursor && own.partial_batch == theirs.partial_batch => false,
            // With `shared`, a released name can start again. Its new progress is then not ours to take.
            Some(_) => is_new || !self.is_target_shared,
            // A sink that holds positions would have listed ours. Any other sink lists none.
            None => is_new || self.positions.sink_holds_position(),
        }
    }

    /// Each former name, with its position if it has one. A name that now writes to another target is left out.
    async fn former_positions(&self, stored: &StoredState) -> Result<Vec<(StreamId, Option<Position>)>> {
        let listed = stored.target.others.iter().filter(|(other, _)| self.names.was_called(other));
        let mut former: Vec<_> = listed.map(|(id, position)| (id.clone(), Some(position.clone()))).collect();
        for id in self.names.renamed_from() {
            if former.iter().any(|(listed, _)| listed == id) {
                continue;
            }
            let state = self.positions.inspect_sink(id).await?;
            if !state.target_gone {
                former.push((id.clone(), state.position));
            }
        }
        Ok(former)
    }
}
