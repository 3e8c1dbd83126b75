//! The model sink, of the kind that the scenario chose.

use async_trait::async_trait;
use deltatap_core::{
    Advance, Capabilities, Epoch, Layout, MicroBatch, Mode, Result, Sink, Staged, StreamId, TargetState, Write, Writer,
};
use futures::TryStreamExt;

use crate::{
    oracle,
    process::Process,
    scenario::Job,
    target::{Batch, Connection},
};

#[derive(Clone)]
struct ModelWriter {
    process: Process,
    /// An at-least-once sink has none.
    connection: Option<Connection>,
    layout: Option<Layout>,
}

#[async_trait]
impl Sink for Process {
    fn target(&self) -> String {
        "the model".into()
    }

    fn capabilities(&self) -> Capabilities {
        let (modes, kind) = (&[Mode::Mirror, Mode::Append, Mode::Changes, Mode::Rollup], self.world.scenario.sink);
        Capabilities { modes, default_mode: Mode::Changes, holds_position: kind.holds_position, ordered: kind.ordered }
    }

    async fn check(&self, _: &Layout) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        Ok(self.world.state().server.inspect(&stream.sink))
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let head = self.world.state().head;
        self.world.state().head_at_first_open.get_or_insert(head);
        let name = stream.sink.clone();
        let opened = self.write("open", move |world, state| {
            world.scenario.sink.holds_position.then(|| state.server.open(name, epoch)).transpose()
        });
        let (connection, state) = opened.await?.unzip();
        Ok((Box::new(ModelWriter { process: self.clone(), connection, layout: None }), state.unwrap_or_default()))
    }
}

impl ModelWriter {
    async fn commit(&self, batch: Option<Batch>, advance: Advance) -> Result<()> {
        let Some(connection) = self.connection.clone() else { return self.process.step("commit").await };
        let committed = self.process.write("commit", move |world, state| {
            let (position, write) = (advance.to.clone(), batch.as_ref().map(|batch| batch.write));
            state.server.commit(&connection, batch, advance)?;
            state.report.count("commit");
            let marks = [
                ("slice", position.within.is_some()),
                ("reload", write == Some(Write::Replace)),
                ("rollup", write.is_some() && world.scenario.job == Job::Rollup),
            ];
            marks.into_iter().filter(|(_, holds)| *holds).for_each(|(mark, _)| state.report.count(mark));
            state.report.note(format_args!("  {}: {:?} {:?}", connection.name, position.cursor, position.within));
            // A renamed stream's starting point stands only once its former name is released.
            let former = state.server.inspect("old").position.and_then(|position| position.cursor);
            if write.is_none() && former.is_some() && former != position.cursor {
                state.report.count("outrun by the former name");
            } else {
                let verdict = oracle::after_commit(world, state, &position);
                state.report.judge(verdict);
            }
            Ok(())
        });
        committed.await
    }
}

#[async_trait]
impl Writer for ModelWriter {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        self.process.step("prepare").await.map(|()| self.layout = Some(layout.clone()))
    }

    fn parallelism(&self) -> usize {
        self.process.world.scenario.sink.parallelism
    }

    fn checks_loaded_keys(&self) -> bool {
        self.process.world.scenario.sink.checks_loaded_keys
    }

    fn commit_limit(&self) -> Option<usize> {
        self.process.world.scenario.sink.commit_limit
    }

    async fn stage(&self, MicroBatch { id, write, mut rows }: MicroBatch) -> Result<Box<dyn Staged>> {
        let (world, layout) = (&self.process.world, self.layout.as_ref().expect("`prepare` comes first"));
        let mut batch = Batch { mode: layout.mode, write, rows: Vec::new(), ops: Vec::new() };
        while let Some(chunk) = rows.try_next().await? {
            batch.extend(layout, &chunk);
            if self.connection.is_none() {
                world.state().inbox.attempts.insert(id.clone(), batch.rows.clone());
            }
            self.process.step("stage").await?;
        }
        if self.connection.is_none() {
            let mut state = world.state();
            if let Some(earlier) = state.inbox.whole.insert(id, batch.rows.clone()) {
                state.report.count("replay");
                state.report.judge(oracle::replay(world, &earlier, &batch.rows));
            }
        }
        Ok(Box::new(ModelBatch(self.clone(), batch)))
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        self.commit(None, advance).await
    }
}

struct ModelBatch(ModelWriter, Batch);

#[async_trait]
impl Staged for ModelBatch {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        self.0.commit(Some(self.1), advance).await
    }
}
