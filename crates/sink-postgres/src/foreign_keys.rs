//! Waits for another stream when a foreign key is broken only because that stream is behind.
//!
//! Two streams commit separately. So an order may arrive before its customer, or a customer's delete before the deletes
//! of its orders. The stream that is ahead then fails with a transient error and tries again, for a limited time.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use deltatap_core::{Error, Result};
use serde::Deserialize;

use crate::{
    connect::Transaction,
    names::literal,
    settings::{DEFAULT_PROGRESS_TABLE, TableSettings},
};

/// How long to wait. It is less than the time that `--once` spends on a transient error, so that such a run goes on to
/// report the row or to send it to the dead letters.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long to wait while the other table is being written, as it is throughout a long load.
const PATIENCE_WHILE_WRITTEN: Duration = Duration::from_secs(3600);

/// The table at the other end of a foreign key.
#[derive(Deserialize)]
struct LinkedTable {
    constraint: String,
    name: String,
    /// Whether a stream fills this table, or may be about to because the table is still empty.
    may_catch_up: bool,
    is_being_written: bool,
}

/// How long a stream has been waiting for another.
#[derive(Default)]
pub(crate) struct ForeignKeyWait(Mutex<WaitState>);

#[derive(Default)]
struct WaitState {
    /// When a foreign key first broke, since the stream last committed rows.
    since: Option<Instant>,
    /// Whether the time has run out since then.
    is_over: bool,
    /// The last violation that waiting did not cure. It comes again while the runtime narrows a batch down to its bad
    /// row, and must not start another wait.
    given_up: Option<String>,
}

impl ForeignKeyWait {
    /// Call this when the stream has committed rows.
    pub(crate) fn end(&self) {
        let mut waiting = self.0.lock().expect("no holder panics");
        waiting.since = None;
        waiting.is_over = false;
    }

    fn should_wait(&self, violation: &str, is_being_written: bool, now: Instant) -> bool {
        let mut waiting = self.0.lock().expect("no holder panics");
        let waited = now - *waiting.since.get_or_insert(now);
        let patience = if is_being_written { PATIENCE_WHILE_WRITTEN } else { PATIENCE };
        if !waiting.is_over && (waited >= patience || waiting.given_up.as_deref() == Some(violation)) {
            waiting.is_over = true;
            waiting.given_up = Some(violation.into());
        }
        !waiting.is_over
    }
}

/// Returns a transient error to report in place of `violation`, if waiting may cure it.
pub(crate) async fn reason_to_wait(
    transaction: &Transaction,
    settings: &TableSettings,
    wait: &ForeignKeyWait,
    violation: &Error,
) -> Result<Option<Error>> {
    let TableSettings { table, progress_table, .. } = settings;
    let linked_tables = format!(
        "SELECT json_agg(json_build_object(
            'constraint', conname, 'name', other.oid::regclass::text,
            'may_catch_up', (other.oid = confrelid AND pg_relation_size(other.oid) = 0)
                OR EXISTS (SELECT FROM {progress_table} WHERE target = other.oid)
                OR EXISTS (SELECT FROM pg_class WHERE relname = {theirs} AND relnamespace = other.relnamespace
                           AND oid <> {ours}),
            'is_being_written', EXISTS (
                SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE datname = current_database() AND relation = other.oid AND mode = 'RowExclusiveLock')))
         FROM pg_constraint JOIN pg_class other ON other.oid IN (conrelid, confrelid) AND other.oid <> {table}
         WHERE contype = 'f' AND {table} IN (conrelid, confrelid)",
        table = table.regclass(),
        ours = progress_table.regclass(),
        theirs = literal(DEFAULT_PROGRESS_TABLE),
    );
    let linked_tables: Vec<LinkedTable> = transaction.fetch(&linked_tables).await?.unwrap_or_default();
    let violation = violation.to_string();
    let awaited = linked_tables.iter().find(|other| other.may_catch_up && violation.contains(&other.constraint));
    Ok(awaited.filter(|other| wait.should_wait(&violation, other.is_being_written, Instant::now())).map(|other| {
        Error::transient(format!("waiting for {} to catch up: {violation}", other.name)).help(
            "check that its stream is running; this one waits a minute, or longer while that table is being written",
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_has_a_bound_and_is_not_repeated_for_the_same_row() {
        let wait = ForeignKeyWait::default();
        let start = Instant::now();
        let later = start + PATIENCE;
        assert!(wait.should_wait("id=1", false, start));
        assert!(wait.should_wait("id=1", true, later));
        assert!(!wait.should_wait("id=1", false, later));
        assert!(!wait.should_wait("id=2", true, later));
        wait.end();
        assert!(!wait.should_wait("id=1", false, later));
        wait.end();
        assert!(wait.should_wait("id=3", true, later));
        assert!(!wait.should_wait("id=3", true, later + PATIENCE_WHILE_WRITTEN));
    }
}
