//! Decides what follows a cursor.
//!
//! Invariant: a cursor moves only over versions that the log has accounted for, in the table that it was made for.

mod changes;
mod snapshot;
mod watermark;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use deltatap_core::{Cursor, Error, ErrorKind, Plan, PlanRequest, Result, Source, Start, Table, Timestamp, Version};

pub(crate) use self::watermark::Watermark;
use crate::{
    cursor::{Place, Progress},
    log::{Definition, Log},
    shape::Shape,
};

/// How long a version may stay below a stream's, as it does on a server's stale replica, with a look after each.
const PATIENCE: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];

#[derive(Clone)]
pub(crate) enum Follow {
    Changes,
    Snapshots,
    Watermark(Watermark),
}

pub(crate) struct Planner {
    pub kind: &'static str,
    pub table: Arc<str>,
    pub default_poll: Duration,
    pub follow: Follow,
    pub log: Box<dyn Log>,
    /// A share's client, which knows when its token expires.
    pub client: Option<deltatap_sharing::Client>,
}

impl Planner {
    fn check_id(&self, place: &Place, definition: &Definition) -> Result<()> {
        let (was, is) = (&place.table_id, &definition.metadata.id);
        if was == is {
            return Ok(());
        }
        Err(Error::failed(format!("{} was dropped and made again: its id was {was} and is {is}", self.table))
            .help("load the new table with `deltatap reset`"))
    }

    fn blame(&self, version: Version, error: Error) -> Error {
        error.about(format_args!("{}, version {version}", self.table))
    }

    async fn wait_for(&self, place: &Place, version: Version) -> Result<()> {
        let mut newest = version;
        for pause in PATIENCE {
            tokio::time::sleep(pause).await;
            let definition;
            (newest, definition) = self.log.definition(None).await?;
            self.check_id(place, &definition)?;
            if newest >= version {
                return Ok(());
            }
        }
        Err(Error::failed(format!("{} is at version {newest}, but version {version} was already read", self.table))
            .help("if the table was put back from a backup, load it again with `deltatap reset`"))
    }

    async fn plan_from(&self, place: &Place, request: PlanRequest<'_>) -> Result<Option<Plan>> {
        let until = request.until.map(Cursor::decode::<Place>).transpose()?;
        if let Some(progress) = &place.snapshot {
            return self.plan_snapshot(place, progress, until.as_ref(), request).await.map(Some);
        }
        let last = until.as_ref().and_then(|until| until.version).unwrap_or(request.head);
        match (place.version, &self.follow) {
            (Some(version), _) if version > last => self.wait_for(place, version).await.map(|()| None),
            (Some(version), _) if version == last => Ok(None),
            (_, Follow::Changes) => self.plan_changes(place, last, request).await.map(Some),
            (_, Follow::Snapshots) => self.plan_reload(place, request).await,
            (_, Follow::Watermark(watermark)) => self.plan_upserts(place, watermark, request).await,
        }
    }
}

#[async_trait]
impl Source for Planner {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn table(&self) -> &str {
        &self.table
    }

    fn default_poll(&self) -> Duration {
        self.default_poll
    }

    fn has_history(&self) -> bool {
        matches!(self.follow, Follow::Changes)
    }

    fn expires(&self) -> Option<Timestamp> {
        self.client.as_ref()?.profile().expires_at().map(Timestamp)
    }

    async fn head(&self) -> Result<Version> {
        self.log.head().await
    }

    async fn describe(&self) -> Result<Table> {
        let (version, definition) = self.log.definition(None).await?;
        let shape = Shape::of(&definition).map_err(|error| self.blame(version, error))?;
        if let Follow::Watermark(watermark) = &self.follow {
            watermark.column_in(&shape)?;
        }
        Ok(Table { id: definition.metadata.id.clone(), version, schema: shape.arrow })
    }

    async fn begin(&self, start: Start, now: &Table) -> Result<Cursor> {
        let mut place = Place { table_id: now.id.clone(), ..Default::default() };
        let before = |version: u64| version.checked_sub(1).map(Version);
        if self.has_history() {
            // A share without history is refused now, before a stream's start is stored.
            self.log.definition(Some(now.version)).await?;
        } else if start != Start::Snapshot {
            return Err(Error::config("a source that follows snapshots or a watermark must start from a snapshot")
                .help("remove `start`"));
        }
        match start {
            Start::Snapshot => {
                place.snapshot = Some(Progress { version: now.version, files: 0, digest: None, scheme: None });
            }
            Start::Latest => place.version = Some(now.version),
            Start::Version(first) if first > now.version.0 + 1 => {
                return Err(Error::config(format!("{} has no version {first}", self.table))
                    .help(format!("its newest version is {}", now.version)));
            }
            Start::Version(first) => place.version = before(first),
            Start::Timestamp(time) => match self.log.version_since(time).await? {
                Some(first) => place.version = before(first.0),
                None => (place.version, place.not_before) = (Some(now.version), Some(time.0.timestamp_micros())),
            },
        }
        Ok(Cursor::encode(&place))
    }

    async fn plan(&self, request: PlanRequest<'_>) -> Result<Option<Plan>> {
        let place: Place = request.after.decode()?;
        let planned = self.plan_from(&place, request).await;
        // A version may be missing because this is another table.
        if planned.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::HistoryLost | ErrorKind::Config)) {
            self.check_id(&place, &self.log.definition(None).await?.1)?;
        }
        planned
    }

    fn version(&self, cursor: &Cursor) -> Result<Option<Version>> {
        Ok(cursor.decode::<Place>()?.version)
    }
}
