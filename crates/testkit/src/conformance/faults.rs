//! A sink that fails once, at a chosen point of a chosen batch.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use deltatap_core::{
    Advance, Capabilities, Epoch, Error, Layout, MicroBatch, Result, Sink, Staged, StreamId, TargetState, Writer,
    WriterLimits,
};
use futures::{StreamExt, stream};

pub(super) const CRASH: &str = "injected crash";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum InjectedFault {
    /// The batch's rows end in an error, after the sink has taken the first Arrow batch.
    WhileReading,
    BeforeCommit,
    /// The commit is abandoned this long after it began.
    DuringCommit(Duration),
    /// After the sink's commit, and before the checkpoint is written.
    AfterCommit,
    /// The commit lands but reports a transient error, so the same run opens the sink again.
    LostReply,
    /// The staged batch is neither committed nor dropped, so it keeps its locks, as a paused process would.
    Pause,
}

/// Wraps a sink, its writers and their staged batches alike.
pub(super) struct Faulty<T> {
    inner: T,
    trigger: Arc<Trigger>,
}

/// Decides when the fault strikes.
pub(super) struct Trigger {
    fault: InjectedFault,
    /// The batch to strike, counting from 0.
    batch: usize,
    batches_so_far: AtomicUsize,
}

impl Trigger {
    pub(super) fn new(fault: InjectedFault, batch: usize) -> Arc<Self> {
        Arc::new(Self { fault, batch, batches_so_far: AtomicUsize::new(0) })
    }

    pub(super) fn wrap<T>(self: &Arc<Self>, inner: T) -> Faulty<T> {
        Faulty { inner, trigger: self.clone() }
    }

    pub(super) fn has_fired(&self) -> bool {
        self.batches_so_far.load(Ordering::SeqCst) > self.batch
    }

    fn fires(&self) -> bool {
        self.batches_so_far.fetch_add(1, Ordering::SeqCst) == self.batch
    }
}

#[async_trait]
impl Sink for Faulty<Arc<dyn Sink>> {
    fn target(&self) -> String {
        self.inner.target()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        self.inner.check(layout).await
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        self.inner.inspect(stream).await
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let (writer, state) = self.inner.open(stream, epoch).await?;
        Ok((Box::new(self.trigger.wrap(writer)), state))
    }
}

#[async_trait]
impl Writer for Faulty<Box<dyn Writer>> {
    async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        self.inner.prepare(layout).await
    }

    /// A sink that commits in slices is given the smallest slices, so that faults fall between them.
    fn limits(&self) -> WriterLimits {
        let limits = self.inner.limits();
        WriterLimits { commit_bytes: limits.commit_bytes.map(|_| 1), ..limits }
    }

    async fn stage(&self, mut batch: MicroBatch) -> Result<Box<dyn Staged>> {
        if self.trigger.fault == InjectedFault::WhileReading && self.trigger.fires() {
            batch.rows = batch.rows.take(1).chain(stream::iter([Err(Error::failed(CRASH))])).boxed();
        }
        Ok(Box::new(self.trigger.wrap(self.inner.stage(batch).await?)))
    }

    async fn advance(&self, advance: Advance) -> Result<()> {
        self.inner.advance(advance).await
    }
}

#[async_trait]
impl Staged for Faulty<Box<dyn Staged>> {
    async fn commit(self: Box<Self>, advance: Advance) -> Result<()> {
        let Self { inner, trigger } = *self;
        if trigger.fault == InjectedFault::WhileReading || !trigger.fires() {
            return inner.commit(advance).await;
        }
        match trigger.fault {
            InjectedFault::WhileReading | InjectedFault::BeforeCommit => {}
            InjectedFault::DuringCommit(delay) => drop(tokio::time::timeout(delay, inner.commit(advance)).await),
            InjectedFault::AfterCommit => inner.commit(advance).await?,
            InjectedFault::LostReply => {
                return inner.commit(advance).await.and(Err(Error::transient("the reply was lost")));
            }
            InjectedFault::Pause => std::mem::forget(inner),
        }
        Err(Error::failed(CRASH))
    }
}
