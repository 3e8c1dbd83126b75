//! Runs the scripted table into a rig's target, one process at a time.

use std::sync::Arc;

use deltatap_core::{Mode, Result, Sink, StreamId};
use deltatap_runtime::{Checkpoint, Policy, Poller, Run, Stream, take_epoch};
use deltatap_storage::Location;
use deltatap_transform::{OnChange, StageSettings};
use tempfile::TempDir;

use super::{
    Rig,
    script::{self, Script},
};

pub(super) struct Harness<R> {
    pub(super) rig: R,
    pub(super) mode: Mode,
    pub(super) holds_position: bool,
    checkpoint: TempDir,
}

impl<R: Rig> Harness<R> {
    pub(super) async fn modes() -> Vec<Mode> {
        R::start().await.sink().capabilities().modes.iter().copied().filter(|mode| *mode != Mode::Rollup).collect()
    }

    pub(super) async fn new(mode: Mode) -> Self {
        let rig = R::start().await;
        Self {
            holds_position: rig.sink().capabilities().holds_position,
            rig,
            mode,
            checkpoint: TempDir::new().unwrap(),
        }
    }

    pub(super) fn lose_checkpoint(&mut self) {
        self.checkpoint = TempDir::new().unwrap();
    }

    /// A stream from the table at version `head`.
    pub(super) fn stream(&self, head: u64) -> Stream {
        self.stream_into(self.rig.sink(), head)
    }

    pub(super) fn stream_into(&self, sink: Arc<dyn Sink>, head: u64) -> Stream {
        let key = if self.mode == Mode::Mirror { vec!["id".into()] } else { Vec::new() };
        // Sinks that share a server tell streams apart by name alone.
        let pipeline = format!("conformance {}", self.rig.sink().target());
        Stream {
            id: StreamId { pipeline, sink: "first".into(), table: "script".into() },
            poller: Arc::new(Poller::new(Arc::new(Script { head }), None)),
            checkpoint: Checkpoint::new(Location::local(self.checkpoint.path()).unwrap()),
            stages: StageSettings { key, on_change: OnChange::Skip, ..StageSettings::new(self.mode) },
            policy: Policy::default(),
            status: Default::default(),
            sink,
        }
    }

    pub(super) async fn visible(&self) -> Vec<(i64, String)> {
        let mut rows = self.rig.visible(self.mode).await;
        rows.sort();
        rows
    }

    /// Asserts that the target holds the table at version `head`.
    pub(super) async fn assert_holds(&self, head: u64, case: &str) {
        let (mut rows, mut expected) = (self.visible().await, script::expected(self.mode, head));
        if !self.holds_position {
            rows.dedup();
            expected.dedup();
        }
        assert_eq!(rows, expected, "mode {}, {case}", self.mode);
    }
}

/// One run of a process, which ends when it has caught up.
pub(super) async fn run_once(stream: Stream) -> Result<()> {
    let stream = Arc::new(stream);
    let epoch = take_epoch(std::slice::from_ref(&stream)).await?;
    deltatap_runtime::run(&stream, &Run::once(epoch)).await
}
