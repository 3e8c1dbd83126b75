//! Says how far a stream has got, for `deltatap status`.
//!
//! Invariant: it writes nothing and shuts out no running process.

use deltatap_core::{Error, ErrorKind, Label, Result, Table};
use deltatap_transform::Stages;
use tracing::warn;

use super::foresight::foresee;
use crate::{Stream, positions::StoredState, resume::Review};

/// How far a stream has got.
#[derive(Debug)]
pub struct Standing {
    /// Whether it has any progress, if only a part of its snapshot.
    pub started: bool,
    /// The last version delivered whole.
    pub reached: Option<Label>,
    /// The table's newest version.
    pub head: Option<Label>,
    /// How many versions lie between the two, if there is a `reached`.
    pub lag: Option<u64>,
    /// Whether the stream has delivered more than the table has now, as after the table was restored from a backup.
    pub is_ahead: bool,
    /// What stopped the last run, or would stop the next.
    pub stop: Option<Error>,
}

/// Fails if the settings no longer fit the stream's progress.
pub async fn standing(stream: &Stream) -> Result<Standing> {
    let source = stream.source();
    let positions = stream.positions();
    let names = stream.names();
    let (stored, table, file) =
        tokio::try_join!(positions.inspect(&names), source.describe(), stream.checkpoint.read(&stream.id))?;
    let cursor = match Review::new(stream, &table).stored_cursor(&stored.target).await {
        Ok(cursor) => cursor,
        Err(error) if matches!(error.kind(), ErrorKind::Config | ErrorKind::Transient) => return Err(error),
        // The same error is met again below, and reported as the stop.
        Err(_) => None,
    };
    let noted_stop = file.stopped.filter(|note| note.epoch >= stored.target.epoch).map(|note| note.into_error());
    let mut standing = Standing {
        started: cursor.is_some(),
        reached: None,
        head: source.label(&table.head)?,
        lag: None,
        is_ahead: false,
        stop: foreseen_stop(stream, &stored, &table).await.or(noted_stop),
    };
    if let Some(cursor) = cursor
        && let Some(label) = source.label(&cursor)?
    {
        standing.reached = Some(label);
        standing.lag = Some(source.behind(Some(&cursor), &table.head)?);
        standing.is_ahead = source.is_behind(&table.head, &cursor)?;
    }
    Ok(standing)
}

/// The error that would stop the next run, if there is one.
async fn foreseen_stop(stream: &Stream, stored: &StoredState, table: &Table) -> Option<Error> {
    let error = match Stages::compile(&stream.stages, &table.schema) {
        Ok(_) => foresee(stream, stored, table).await.err()?,
        Err(error) => error,
    };
    if error.kind() == ErrorKind::Transient {
        warn!("{}: cannot tell whether its next versions can be delivered: {error}", stream.id);
        return None;
    }
    Some(error)
}
