//! Delivers the parts of one plan. A snapshot's parts are staged in parallel; all commit one at a time, in order.

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use deltatap_core::{Contents, Cursor, Error, ErrorKind, MicroBatch, Part, Plan, Result, Rows, Staged, Version, Write};
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info};

use crate::{
    Phase, fingerprint,
    session::Session,
    shape::{Bound, Placement},
};

/// A part that is being read and staged.
struct InFlight {
    cursor: Cursor,
    versions: RangeInclusive<Version>,
    began: Instant,
    rows: Arc<AtomicU64>,
    /// Gives `None` if the part had no rows to write.
    task: AbortOnDropHandle<Result<Option<Box<dyn Staged>>>>,
}

impl Session<'_> {
    pub(crate) async fn deliver(&mut self, plan: Plan) -> Result<()> {
        let Plan { schema, contents, parts } = plan;
        let bound = self.bind(&schema)?;
        self.prepare(&bound.layout).await?;
        let parallelism = match contents {
            Contents::Snapshot if self.stages_in_parallel(&bound) => self.progress.writer.read().await.parallelism(),
            _ => 1,
        };
        let is_load = matches!(contents, Contents::Snapshot | Contents::Reload);
        if is_load {
            self.stream.set_phase(Phase::Loading { read: 0, total: parts.iter().map(|part| part.row_count).sum() });
        }
        let mut waiting = VecDeque::from(if contents == Contents::Reload { join(parts) } else { parts });
        let mut in_flight: VecDeque<InFlight> = VecDeque::new();
        while !self.run.stop.is_cancelled() {
            while in_flight.len() < parallelism
                && let Some(part) = waiting.pop_front()
            {
                let after = in_flight.back().map_or(&self.cursor, |earlier| &earlier.cursor).clone();
                in_flight.push_back(self.start(&bound, contents, &after, part, waiting.is_empty()).await?);
            }
            let Some(next) = in_flight.pop_front() else { break };
            let versions = next.versions.clone();
            self.memory.versions = (!is_load).then(|| versions.clone());
            self.finish(next).await.map_err(|error| about_versions(error, &versions))?;
            self.memory.versions = None;
        }
        Ok(())
    }

    /// Ranked rows are merged, and a sink without positions can have one batch unsettled at a time.
    fn stages_in_parallel(&self, bound: &Bound) -> bool {
        bound.layout.order_by.is_empty() && self.stream.sink.capabilities().holds_position
    }

    async fn start(
        &mut self,
        bound: &Arc<Bound>,
        contents: Contents,
        after: &Cursor,
        part: Part,
        last: bool,
    ) -> Result<InFlight> {
        let Part { cursor, versions, bytes, rows, .. } = part;
        let capabilities = self.stream.sink.capabilities();
        if bytes > 0 && !capabilities.holds_position {
            // A replay starts from the stored position, so the batch must too.
            self.save_cursor().await?;
            self.progress.announce(&cursor).await?;
        }
        let id = fingerprint(&(&self.blank.table_id, after, &cursor, &self.blank.recipe, &self.stream.shape.only));
        let (write, rows) =
            bound.write(contents, Placement { ordered: capabilities.ordered, last }, self.watch(rows))?;
        let (count, rows) = counted(rows);
        let writer = self.progress.writer.clone().read_owned().await;
        let stage = async move {
            // Waiting for the first rows here also keeps a sink's transaction from idling through a sort.
            let mut rows = rows.peekable();
            let is_empty = Pin::new(&mut rows).peek().await.is_none();
            if is_empty && matches!(write, Write::Append | Write::Merge) {
                return Ok(None);
            }
            writer.stage(MicroBatch { id, write, rows: rows.boxed() }).await.map(Some)
        };
        let task = AbortOnDropHandle::new(tokio::spawn(stage.in_current_span()));
        Ok(InFlight { cursor, versions, began: Instant::now(), rows: count, task })
    }

    async fn finish(&mut self, batch: InFlight) -> Result<()> {
        let staged = batch.task.await.map_err(|cause| Error::failed("a batch ended early").caused_by(cause))??;
        let Some(staged) = staged else { return self.skip_to(batch.cursor).await };
        self.commit(Some(staged), batch.cursor).await?;
        let rows = batch.rows.load(Ordering::Relaxed);
        self.stream
            .status
            .send_modify(|status| (status.rows, status.commits) = (status.rows + rows, status.commits + 1));
        info!(version = batch.versions.end().0, rows, ms = batch.began.elapsed().as_millis() as u64, "committed");
        Ok(())
    }

    /// Reports how far a snapshot has been read.
    fn watch(&self, rows: Rows) -> Rows {
        let status = self.stream.status.clone();
        let report = move |count| {
            status.send_modify(|status| {
                if let Phase::Loading { read, .. } = &mut status.phase {
                    *read += count as u64;
                }
            });
        };
        rows.inspect_ok(move |batch| report(batch.num_rows())).boxed()
    }
}

fn counted(rows: Rows) -> (Arc<AtomicU64>, Rows) {
    let count = Arc::new(AtomicU64::new(0));
    let counter = count.clone();
    (count, rows.inspect_ok(move |batch| _ = counter.fetch_add(batch.num_rows() as u64, Ordering::Relaxed)).boxed())
}

/// The parts of one snapshot as a single part, since a reload must be atomic.
fn join(parts: Vec<Part>) -> Vec<Part> {
    let Some(last) = parts.last() else { return parts };
    vec![Part {
        cursor: last.cursor.clone(),
        versions: last.versions.clone(),
        bytes: parts.iter().map(|part| part.bytes).sum(),
        row_count: None,
        rows: futures::stream::iter(parts.into_iter().map(|part| part.rows).collect::<Vec<_>>()).flatten().boxed(),
    }]
}

fn about_versions(error: Error, versions: &RangeInclusive<Version>) -> Error {
    match error.kind() {
        ErrorKind::Data if versions.start() == versions.end() => error.about(format!("version {}", versions.end())),
        ErrorKind::Data => error.about(format!("versions {} to {}", versions.start(), versions.end())),
        _ => error,
    }
}
