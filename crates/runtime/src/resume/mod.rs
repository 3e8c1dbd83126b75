//! Works out where a session starts.
//!
//! There are two steps. [`open`] shuts out earlier runs and reads what is stored. [`Opened::resume`] then acts on what
//! [`decide`] makes of that: it goes on from the stored cursor, begins afresh, reloads, or takes over the progress of a
//! former name.
//!
//! Invariant: the stored position is read only after earlier runs are shut out, so it can no longer move.

mod decide;
mod latest;
mod renaming;
mod review;

use deltatap_core::{Cursor, Epoch, Error, Layout, Position, Result, Start, StreamId, Table};
use tracing::warn;

use self::renaming::Renaming;
pub(crate) use self::{decide::Resume, review::Review};
use crate::{
    Stream,
    positions::{Committer, StoredState},
    progress::Progress,
    watch::Reporter,
};

/// A stream that this run has opened, and whose starting point is not settled yet.
pub(crate) struct Opened<'a> {
    start: Starter<'a>,
    committer: Committer,
    stored: StoredState,
}

/// Makes the [`Progress`] for each way of starting.
#[derive(Clone, Copy)]
struct Starter<'a> {
    stream: &'a Stream,
    table: &'a Table,
    epoch: Epoch,
}

pub(crate) async fn open<'a>(stream: &'a Stream, epoch: Epoch, table: &'a Table) -> Result<Opened<'a>> {
    if stream.policy.start == Start::Latest {
        latest::fix_start(stream, table, epoch).await?;
    }
    let (committer, stored) = stream.positions().open(&stream.id, epoch).await?;
    Ok(Opened { start: Starter { stream, table, epoch }, committer, stored })
}

impl Opened<'_> {
    /// See [`Committer::forget_announced_batch`].
    pub(crate) fn forget_announced_batch(&mut self) {
        self.committer.forget_announced_batch();
    }

    /// Returns where the stream stands, and whether its next plan must replace the target's rows. With `wants_reload`
    /// it must, whatever progress is stored.
    pub(crate) async fn resume(
        self,
        layout: &Layout,
        wants_reload: bool,
        reporter: &Reporter,
    ) -> Result<(Progress, bool)> {
        let Self { start, committer, stored } = self;
        let Starter { stream, table, epoch } = start;
        let review = Review::new(stream, table);
        let renaming = Renaming::new(stream, &review, epoch);
        let stored = stream.positions().with_former_names(&stream.names(), stored).await?;
        let mut resume = review.decide(&stored).await?;
        let is_new = matches!(resume, Resume::Begin | Resume::Reload);
        if wants_reload && !matches!(resume, Resume::Adopt(_)) {
            resume = Resume::Reload;
        }

        let mut progress = match &resume {
            Resume::From(cursor) => {
                stream.source().committed(&stream.id, cursor);
                start.at(committer, cursor.clone(), stored.target.position.as_ref(), reporter)?
            }
            Resume::Begin => start.begin(committer, layout, reporter).await?,
            Resume::Reload | Resume::Reread => start.at(committer, start.snapshot().await?, None, reporter)?,
            Resume::Adopt(former) => start.adopt(committer, &renaming, former, layout, reporter).await?,
        };
        if let Some(former) = renaming.release_former_names(&stored, is_new).await? {
            progress.release().await?;
            return Err(Error::transient(format!("the stream {former} made progress, which this one is to take over")));
        }

        // An adopted cursor could not be reviewed for this until now.
        if matches!(resume, Resume::Adopt(_))
            && review.must_reread(progress.cursor(), progress.blank_position().sql_edition).await?
        {
            progress.start_over(start.snapshot().await?);
            resume = Resume::Reread;
        }
        match resume {
            Resume::From(_) | Resume::Adopt(_) => start.renew_cursor(&mut progress).await?,
            Resume::Reread => {
                warn!("some values are read differently now than when the target was filled; reloading the table");
            }
            Resume::Begin | Resume::Reload => {}
        }
        Ok((progress, matches!(resume, Resume::Reload | Resume::Reread)))
    }
}

impl Starter<'_> {
    /// `continued` is the stored position that the stream goes on from, if there is one.
    fn at(
        self,
        committer: Committer,
        cursor: Cursor,
        continued: Option<&Position>,
        reporter: &Reporter,
    ) -> Result<Progress> {
        let mut blank = self.stream.blank_position(self.table);
        if let Some(continued) = continued {
            // A batch's id is made from the table's id, and must not change if the table is replaced before a replay.
            blank.table_id.clone_from(&continued.table_id);
            // The rows that the target already has keep their meaning until it is reloaded.
            blank.sql_edition = continued.sql_edition;
        }
        Progress::new(committer, self.stream.source().clone(), reporter.clone(), blank, cursor)
    }

    async fn snapshot(self) -> Result<Cursor> {
        self.stream.source().begin(Start::Snapshot, self.table).await
    }

    /// Starts where the pipeline file says.
    async fn begin(self, committer: Committer, layout: &Layout, reporter: &Reporter) -> Result<Progress> {
        let policy = &self.stream.policy;
        let cursor = match committer.latest_at_first_start() {
            Some(latest) if policy.start == Start::Latest => latest.clone(),
            _ => self.stream.source().begin(policy.start, self.table).await?,
        };
        let mut progress = self.at(committer, cursor, None, reporter)?;
        // The start is stored before any row in three cases. `latest` would mean something else after a crash. A sink
        // without positions replays from a stored cursor. And storing a renamed stream's start stops its former name
        // from starting.
        let must_store = policy.start == Start::Latest
            || !self.stream.sink.capabilities().holds_position
            || policy.renamed_from.is_some();
        // A snapshot is cut to suit the writer's limits, which only a prepared writer knows.
        if must_store || policy.start == Start::Snapshot {
            progress.prepare(layout).await?;
        }
        if must_store {
            progress.store_cursor().await?;
        }
        Ok(progress)
    }

    /// Takes over the progress of the name `former`.
    async fn adopt(
        self,
        committer: Committer,
        renaming: &Renaming<'_>,
        former: &StreamId,
        layout: &Layout,
        reporter: &Reporter,
    ) -> Result<Progress> {
        let (cursor, file) = renaming.take_progress_of(former).await?;
        let mut progress = self.at(committer, cursor, file.position.as_ref(), reporter)?;
        progress.prepare(layout).await?;
        progress.store_as_adopted(file).await?;
        Ok(progress)
    }

    /// Lets the source bring a cursor from an earlier release up to date.
    async fn renew_cursor(self, progress: &mut Progress) -> Result<()> {
        // The id of a batch that must be replayed is made from its starting cursor, so that cursor must not change.
        if progress.committer().batch_to_replay().is_some() {
            return Ok(());
        }
        let renewed = self.stream.source().renew(progress.cursor()).await?;
        if renewed != *progress.cursor() {
            progress.skip_to(renewed).await?;
        }
        Ok(())
    }
}
