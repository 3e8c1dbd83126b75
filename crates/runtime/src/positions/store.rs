//! One view of the sink and the checkpoint together, so that callers need not care which of them holds the position.

use std::sync::Arc;

use deltatap_core::{Epoch, Position, Result, Sink, StreamId, TargetState};

use super::{Checkpoint, CheckpointFile, Committer, StreamNames};

#[derive(Clone)]
pub(crate) struct PositionStore {
    sink: Arc<dyn Sink>,
    checkpoint: Checkpoint,
}

/// What is stored about a stream.
#[derive(Debug, Clone, Default)]
pub(crate) struct StoredState {
    /// What the sink says. If it holds no position, the epoch and the position are the checkpoint's.
    pub(crate) target: TargetState,
    /// The checkpoint's copy of the position.
    pub(crate) checkpointed: Option<Position>,
}

impl PositionStore {
    pub(crate) fn new(sink: Arc<dyn Sink>, checkpoint: Checkpoint) -> Self {
        Self { sink, checkpoint }
    }

    pub(crate) fn sink_holds_position(&self) -> bool {
        self.sink.capabilities().holds_position
    }

    /// Names the target in messages.
    pub(crate) fn target(&self) -> String {
        self.sink.target()
    }

    /// Shuts out earlier runs of `id`, and then reads its progress. `id` is a stream's own name or a former one.
    pub(crate) async fn open(&self, id: &StreamId, epoch: Epoch) -> Result<(Committer, StoredState)> {
        let mut file = self.checkpoint.read(id).await?;
        let (writer, target) = self.sink.open(id, epoch).await?;
        let stored = self.combine(target, &file);
        if stored.has_reset_unknown_to_checkpoint() {
            file.latest_start = None;
        }
        file.epoch = epoch;
        file.position.clone_from(&stored.target.position);
        file.stopped = None;
        let committer = Committer::new(writer, self.checkpoint.clone(), file, self.sink_holds_position());
        if !self.sink_holds_position() {
            // The checkpoint is the only place where this run's epoch can shut out an earlier run.
            committer.write_checkpoint().await?;
        }
        Ok((committer, stored))
    }

    /// Reads the progress of a stream and of its former names. It writes nothing and shuts out nobody.
    pub(crate) async fn inspect(&self, names: &StreamNames) -> Result<StoredState> {
        let file = self.checkpoint.read(names.own()).await?;
        let target = self.sink.inspect(names.own()).await?;
        self.with_former_names(names, self.combine(target, &file)).await
    }

    /// Reads the progress of one id with a single request, from whichever place holds it.
    pub(crate) async fn inspect_one(&self, id: &StreamId) -> Result<TargetState> {
        if self.sink_holds_position() {
            return self.sink.inspect(id).await;
        }
        let file = self.checkpoint.read(id).await?;
        Ok(TargetState { epoch: file.epoch, position: file.position, ..TargetState::default() })
    }

    /// What the sink alone knows of `id`.
    pub(crate) async fn inspect_sink(&self, id: &StreamId) -> Result<TargetState> {
        self.sink.inspect(id).await
    }

    /// Adds the former names' positions to the target's `others`. A sink that holds positions has listed them already.
    pub(crate) async fn with_former_names(&self, names: &StreamNames, mut stored: StoredState) -> Result<StoredState> {
        if self.sink_holds_position() {
            return Ok(stored);
        }
        let mut files = Vec::new();
        // Listing the checkpoint is slow, and only a new stream can have progress under another spelling.
        if stored.target.position.as_ref().is_none_or(Position::is_released) {
            files = self.checkpoint.lookalikes(names.own()).await?;
            files.retain(|file| names.was_called(&file.stream));
        }
        for id in names.renamed_from() {
            files.push(self.checkpoint.read(id).await?);
        }
        stored.target.others.extend(files.into_iter().filter_map(|file| Some((file.stream, file.position?))));
        Ok(stored)
    }

    /// The highest epoch that is stored for a stream or for a former name of it.
    pub(crate) async fn highest_epoch(&self, names: &StreamNames) -> Result<Epoch> {
        let target = self.inspect(names).await?.target;
        let mut former: Vec<_> = names.renamed_from().collect();
        for (other, _) in &target.others {
            if names.was_called(other) && !former.contains(&other) {
                former.push(other);
            }
        }
        let mut highest = target.epoch;
        for id in former {
            highest = highest.max(self.inspect_one(id).await?.epoch);
        }
        Ok(highest)
    }

    fn combine(&self, mut target: TargetState, file: &CheckpointFile) -> StoredState {
        if !self.sink_holds_position() {
            target.epoch = file.epoch;
            target.position.clone_from(&file.position);
        }
        StoredState { target, checkpointed: file.position.clone() }
    }
}

impl StoredState {
    /// This happens if a reset was cut short, or if a process that it shut out then wrote over the checkpoint.
    fn has_reset_unknown_to_checkpoint(&self) -> bool {
        match (&self.target.position, &self.checkpointed) {
            (Some(in_sink), Some(copy)) => !in_sink.has_progress() && in_sink.sequence > copy.sequence,
            _ => false,
        }
    }
}
