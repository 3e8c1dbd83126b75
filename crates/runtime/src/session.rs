//! The life of one writer: open, resume, then plan and deliver until stopped or until anything fails.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use arrow::datatypes::SchemaRef;
use deltatap_core::{
    Contents, Cursor, Layout, Plan, PlanRequest, Position, Result, Scan, Staged, Start, StreamId, Table, Version,
};
use tokio::time::Instant;
use tracing::info;

use crate::{
    Phase, Run, Stream,
    checkpoint::Record,
    feed::Poll,
    progress::{Found, Progress},
    resume::{self, Facts, Resume},
    shape::Bound,
    stream::Memory,
};

const DEFAULT_BATCH_BYTES: u64 = 256_000_000;
/// A position that no rows came with is stored no more often than this, so that a sink is not kept busy by nothing.
const IDLE_COMMIT_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Session<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) run: &'a Run,
    pub(crate) memory: &'a mut Memory,
    pub(crate) progress: Progress,
    pub(crate) blank: Position,
    /// How far the stream has read. It is ahead of the stored position only by batches with no rows.
    pub(crate) cursor: Cursor,
    unsaved: bool,
    last_commit: Option<Instant>,
    /// The next plan is a snapshot that replaces the target's rows.
    reloading: bool,
    bound: Mutex<Arc<Bound>>,
    prepared: Option<Layout>,
}

impl<'a> Session<'a> {
    pub(crate) async fn run(stream: &'a Stream, run: &'a Run, memory: &'a mut Memory) -> Result<()> {
        let opening = async {
            let _turn = run.budget.share(&stream.id).opening().await;
            let asked = Instant::now();
            let table = stream.feed.source.describe().await?;
            stream.status.send_modify(|status| status.saw(table.version));
            Result::<_>::Ok((Poll { asked, head: table.version }, Self::open(stream, run, memory, &table).await?))
        };
        let Some(opened) = run.stop.run_until_cancelled(opening).await else { return Ok(()) };
        let (poll, mut session) = opened?;
        session.follow(poll).await?;
        session.save_cursor().await
    }

    async fn open(stream: &'a Stream, run: &'a Run, memory: &'a mut Memory, table: &Table) -> Result<Self> {
        let (source, start) = (&stream.feed.source, stream.policy.start);
        let bound = Arc::new(stream.shape.bind(&table.schema)?);
        memory.first_head.get_or_insert(table.version);
        if start == Start::Latest {
            remember_start(stream, table).await?;
        }
        let (mut progress, found) = Progress::open(stream, &stream.id, run.epoch).await?;
        memory.ever_opened = true;
        if memory.ceiling.is_some() {
            progress.forget_unsettled();
        }
        let blank = stream.blank_position(table);
        let found = stream.with_former_names(found).await?;
        let resume = resume::decide(&Facts { id: &stream.id, policy: &stream.policy, ours: &blank, found: &found })?;
        let resume = if memory.reloads > 0 { Resume::Reload } else { resume };
        let mut former = None;
        let cursor = match (&resume, progress.began()) {
            (Resume::From(cursor), _) => cursor.clone(),
            (Resume::Begin, Some(began)) if start == Start::Latest => began.clone(),
            (Resume::Begin, _) => source.begin(start, table).await?,
            (Resume::Reload, _) => source.begin(Start::Snapshot, table).await?,
            (Resume::Adopt(old), _) => former.insert(former_progress(stream, old, run, &blank).await?).0.clone(),
        };
        let mut session = Self {
            reloading: resume == Resume::Reload,
            bound: Mutex::new(bound.clone()),
            unsaved: false,
            last_commit: None,
            prepared: None,
            stream,
            run,
            memory,
            progress,
            blank,
            cursor,
        };
        if resume == Resume::Begin && start == Start::Snapshot {
            // Only a prepared writer knows how many parts it can take at once, which the plan depends on.
            session.prepare(&bound.layout).await?;
        }
        session.report()?;
        // These starting points cannot be worked out again after a crash.
        let fleeting = start == Start::Latest || !stream.sink.capabilities().holds_position;
        if let Some((cursor, record)) = former {
            session.prepare(&bound.layout).await?;
            session.progress.adopt(record, Position { cursor: Some(cursor), ..session.blank.clone() }).await?;
        } else if resume == Resume::Begin && fleeting {
            session.prepare(&bound.layout).await?;
            session.commit(None, session.cursor.clone()).await?;
        }
        session.release_former_names(&found).await?;
        info!(target = stream.sink.target(), mode = %stream.shape.mode, table_version = table.version.0, "started");
        Ok(session)
    }

    /// Done on every open, because a crash may fall between adopting a position and releasing it.
    async fn release_former_names(&self, found: &Found) -> Result<()> {
        for (old, position) in &found.target.others {
            if position.table_id == self.blank.table_id && self.stream.policy.was_called(&self.stream.id, old) {
                let (mut progress, now) = Progress::open(self.stream, old, self.run.epoch).await?;
                // The target may just have been restored to before the adoption.
                let is_adopted = now.target.others.iter().any(|(other, _)| *other == self.stream.id);
                if is_adopted || !self.stream.sink.capabilities().holds_position {
                    progress.commit(None, position.clone().released()).await?;
                }
            }
        }
        Ok(())
    }

    async fn follow(&mut self, mut poll: Poll) -> Result<()> {
        let (stream, stop) = (self.stream, &self.run.stop);
        let every = stream.policy.batch.every.map(|every| every.0).or(stream.sink.batch_interval());
        while !stop.is_cancelled() {
            stream.status.send_modify(|status| status.saw(poll.head));
            let head = self.limit(poll.head)?;
            if let Some(plan) = self.plan(head).await? {
                self.deliver(plan).await?;
                continue;
            }
            self.memory.sifting = false;
            if self.memory.ceiling.take().is_some() {
                // Or the next try would start before the versions that have been cleared, and never narrow further.
                self.save_cursor().await?;
                continue;
            }
            self.memory.failing_since = None;
            self.report()?;
            stream.set_phase(Phase::Following);
            if self.run.once {
                break;
            }
            if self.last_commit.is_none_or(|at| at.elapsed() >= IDLE_COMMIT_INTERVAL) {
                self.save_cursor().await?;
            }
            let due = self.last_commit.zip(every).map(|(at, every)| at + every);
            let next_poll = async {
                if let Some(due) = due {
                    tokio::time::sleep_until(due).await;
                }
                stream.feed.poll_after(poll, &self.run.budget).await
            };
            let Some(polled) = stop.run_until_cancelled(next_poll).await else { break };
            poll = polled?;
        }
        Ok(())
    }

    /// How far to plan. A limit never goes below the cursor, which the source would take for a table that went back.
    fn limit(&self, head: Version) -> Result<Version> {
        let limits = [self.memory.ceiling, self.memory.first_head.filter(|_| self.run.once)];
        let reached = self.stream.feed.source.version(&self.cursor)?;
        Ok(match limits.into_iter().flatten().min() {
            Some(limit) if reached.is_some() || self.memory.ceiling.is_some() => {
                head.min(limit.max(reached.unwrap_or(limit)))
            }
            _ => head,
        })
    }

    async fn plan(&mut self, head: Version) -> Result<Option<Plan>> {
        let source = &self.stream.feed.source;
        let (stream, bound) = (self.stream, &self.bound);
        let scan_for = |schema: &SchemaRef| {
            let scan = rebind(stream, bound, schema)?.transform.scan().clone();
            // With no history, a row that stops matching must still be read, to be removed.
            Ok(if source.has_history() { scan } else { Scan { predicate: None, ..scan } })
        };
        let request = PlanRequest {
            after: &self.cursor,
            head,
            until: self.progress.unsettled().filter(|_| !self.reloading),
            scan_for: &scan_for,
            part_bytes: stream.policy.batch.max_size.map_or(DEFAULT_BATCH_BYTES, |size| size.0),
            parallelism: self.progress.writer.read().await.parallelism(),
        };
        let mut plan = source.plan(request).await?;
        if let Some(plan) = plan.as_mut().filter(|_| std::mem::take(&mut self.reloading)) {
            plan.contents = Contents::Reload;
        }
        Ok(plan)
    }

    pub(crate) fn bind(&self, schema: &SchemaRef) -> Result<Arc<Bound>> {
        rebind(self.stream, &self.bound, schema)
    }

    pub(crate) async fn prepare(&mut self, layout: &Layout) -> Result<()> {
        if self.prepared.as_ref() != Some(layout) {
            self.progress.writer.write().await.prepare(layout).await?;
            self.prepared = Some(layout.clone());
        }
        Ok(())
    }

    pub(crate) async fn commit(&mut self, staged: Option<Box<dyn Staged>>, cursor: Cursor) -> Result<()> {
        self.progress.commit(staged, Position { cursor: Some(cursor.clone()), ..self.blank.clone() }).await?;
        (self.cursor, self.unsaved, self.last_commit) = (cursor, false, Some(Instant::now()));
        (self.memory.reloads, self.memory.failing_since) = (0, None);
        self.report()
    }

    /// Moves past a batch that turned out to have no rows.
    pub(crate) async fn skip_to(&mut self, cursor: Cursor) -> Result<()> {
        (self.cursor, self.unsaved) = (cursor, true);
        if self.progress.unsettled().is_some() { self.save_cursor().await } else { self.report() }
    }

    pub(crate) async fn save_cursor(&mut self) -> Result<()> {
        if self.unsaved { self.commit(None, self.cursor.clone()).await } else { Ok(()) }
    }

    fn report(&self) -> Result<()> {
        let version = self.stream.feed.source.version(&self.cursor)?;
        self.stream.status.send_modify(|status| status.reached(version));
        Ok(())
    }
}

fn rebind(stream: &Stream, current: &Mutex<Arc<Bound>>, schema: &SchemaRef) -> Result<Arc<Bound>> {
    let mut current = current.lock().expect("binding does not panic");
    if current.table != *schema {
        let bound =
            stream.shape.bind(schema).map_err(|error| error.about("the table's schema differs at this version"));
        *current = Arc::new(bound?);
    }
    Ok(current.clone())
}

/// Fixes what `latest` means before the sink is tried, since the sink may be down.
async fn remember_start(stream: &Stream, table: &Table) -> Result<()> {
    let mut record = stream.checkpoint.read(&stream.id).await?;
    if record.began.is_none() && record.position.as_ref().is_none_or(|position| position.cursor.is_none()) {
        // Until it has run under this name, a renamed stream's first start is that of its former name.
        let has_run = record.epoch != Default::default();
        for old in stream.policy.former_ids(&stream.id).iter().filter(|_| !has_run) {
            record.began = record.began.or(stream.checkpoint.read(old).await?.began);
        }
        if record.began.is_none() {
            record.began = Some(stream.feed.source.begin(Start::Latest, table).await?);
        }
        stream.checkpoint.write(&record).await?;
    }
    Ok(())
}

/// Shuts out the stream's former name first, so that its position can no longer move.
async fn former_progress(stream: &Stream, old: &StreamId, run: &Run, ours: &Position) -> Result<(Cursor, Record)> {
    let (progress, found) = Progress::open(stream, old, run.epoch).await?;
    let has_progress = found.target.position.as_ref().is_some_and(|position| position.cursor.is_some());
    let facts = Facts { id: old, policy: &stream.policy, ours, found: &found };
    match has_progress.then(|| resume::decide(&facts)).transpose()? {
        Some(Resume::From(cursor)) => Ok((cursor, progress.into_record())),
        _ => Err(deltatap_core::Error::transient(format!("the stream {old} was reset while it was being adopted"))),
    }
}
