//! A stream's row in the progress table. Later releases must keep reading it.
//!
//! The row names its target by `regclass`: an id that a dropped and re-created table does not inherit, and that a dump
//! writes as a name. It also names the one writer that may change it, so that opening again under the same epoch
//! shuts out a commit that is still on its way.

use std::collections::BTreeMap;

use deltatap_core::{Advance, Epoch, Error, ErrorKind, Position, Result, StreamId, TargetState};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::{
    connect::Transaction,
    ddl,
    names::{TableName, fingerprint, literal},
    own_key::OwnKey,
    sink::Settings,
};

/// By column name, the type that deltatap would give the column.
pub(crate) type ColumnTypes = BTreeMap<String, String>;

pub(crate) fn create_statement(table: &TableName) -> String {
    format!(
        "CREATE TABLE {table} (pipeline text, sink text, source_table text, epoch bigint NOT NULL, \
         writer uuid NOT NULL, sequence bigint NOT NULL DEFAULT 0, position json, target regclass, \
         column_types json, own_key json, committed_at timestamptz, \
         PRIMARY KEY (pipeline, sink, source_table))"
    )
}

/// One writer's hold on a stream.
pub(crate) struct Claim {
    table: TableName,
    stream: StreamId,
    epoch: Epoch,
    writer: Uuid,
}

#[derive(Deserialize)]
struct Row {
    stream: StreamId,
    epoch: Epoch,
    position: Option<String>,
    /// Null until the stream has a table.
    same_target: Option<bool>,
}

pub(crate) async fn read(transaction: &Transaction, settings: &Settings, stream: &StreamId) -> Result<TargetState> {
    let Settings { table, progress_table, .. } = settings;
    let target = table.regclass();
    let mut state = TargetState::default();
    if ddl::exists(transaction, table).await? {
        state.has_rows = transaction.holds(&format!("EXISTS (SELECT FROM {table})")).await?;
    }
    if !ddl::exists(transaction, progress_table).await? {
        return Ok(state);
    }
    let rows = format!(
        "SELECT json_agg(json_build_object(
            'stream', json_build_object('pipeline', pipeline, 'sink', sink, 'table', source_table),
            'epoch', epoch, 'position', position::text, 'same_target', target::oid = coalesce({target}::oid, 0)))
         FROM {progress_table} WHERE ({}) OR target = {target}",
        is_stream(stream)
    );
    for row in transaction.fetch::<Vec<Row>>(&rows).await?.unwrap_or_default() {
        let position = row.position.as_deref().map(Position::from_json).transpose()?;
        if row.stream == *stream {
            state.target_gone = position.is_some() && row.same_target == Some(false);
            (state.epoch, state.position) = (row.epoch, position);
        } else {
            state.others.extend(position.map(|position| (row.stream, position)));
        }
    }
    Ok(state)
}

/// The types recorded by whichever stream last committed to the target.
pub(crate) async fn latest_types(transaction: &Transaction, settings: &Settings) -> Result<ColumnTypes> {
    let Settings { table, progress_table, .. } = settings;
    let latest = format!(
        "SELECT column_types FROM {progress_table} WHERE target = {} ORDER BY committed_at DESC NULLS LAST LIMIT 1",
        table.regclass()
    );
    Ok(transaction.fetch(&latest).await?.unwrap_or_default())
}

fn is_stream(stream: &StreamId) -> String {
    format!("(pipeline, sink, source_table) = ({})", stream_values(stream))
}

fn stream_values(stream: &StreamId) -> String {
    [&stream.pipeline, &stream.sink, &stream.table].map(|part| literal(part)).join(", ")
}

impl Claim {
    pub(crate) fn new(table: TableName, stream: StreamId, epoch: Epoch) -> Self {
        Self { table, stream, epoch, writer: Uuid::new_v4() }
    }

    /// What this writer's connections are called, so that a later one can find them.
    pub(crate) fn connection_name(&self) -> String {
        format!("{}{}", self.name_prefix(), self.epoch)
    }

    fn name_prefix(&self) -> String {
        format!("deltatap {} ", fingerprint(&format!("{} {}", self.table, stream_values(&self.stream))))
    }

    /// Ends the transactions of earlier writers. One that is paused inside COPY would keep its locks for ever.
    pub(crate) async fn evict_earlier(&self, transaction: Transaction) -> Result<()> {
        let evict = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND pid <> pg_backend_pid()
               AND substring(application_name FROM '^{}([0-9]+)$')::numeric <= {}",
            self.name_prefix(),
            self.epoch
        );
        match transaction.run(&evict).await {
            Ok(()) => transaction.commit().await,
            // The progress row still shuts that writer out. Only its locks remain.
            Err(error) if error.kind() == ErrorKind::Unauthorized => {
                tracing::warn!(stream = %self.stream, %error, "cannot end an earlier run's connection");
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Stores the epoch, after any commit that is under way has ended.
    pub(crate) async fn take(&self, transaction: &Transaction) -> Result<()> {
        let Self { table, stream, epoch, writer } = self;
        if !ddl::exists(transaction, table).await? {
            ddl::create(transaction, table, &create_statement(table)).await?;
        }
        let take = format!(
            "INSERT INTO {table} AS stored (pipeline, sink, source_table, epoch, writer)
             VALUES ({}, {epoch}, '{writer}')
             ON CONFLICT (pipeline, sink, source_table) DO UPDATE SET epoch = excluded.epoch, writer = excluded.writer
             WHERE stored.epoch <= excluded.epoch RETURNING to_json(true)",
            stream_values(stream)
        );
        transaction.fetch::<bool>(&take).await?.map(drop).ok_or_else(Error::replaced)
    }

    /// Moves the position. `target` is SQL for the table that it belongs to.
    pub(crate) async fn advance(&self, transaction: &Transaction, advance: &Advance, target: &str) -> Result<()> {
        let Advance { from, to } = advance;
        let update = format!(
            "UPDATE {} SET sequence = {}, position = {}, target = {target}, committed_at = clock_timestamp()
             WHERE {} AND sequence = {from} RETURNING to_json(true)",
            self.table,
            to.sequence,
            literal(&to.to_json()),
            self.is_ours()
        );
        self.expect_row::<bool>(transaction, &update).await.map(drop)
    }

    /// Locks the row until the transaction ends, and returns the types last recorded for `target`.
    pub(crate) async fn lock(&self, transaction: &Transaction, target: &TableName) -> Result<ColumnTypes> {
        let lock = format!(
            "SELECT coalesce(CASE WHEN target = {} THEN column_types END, '{{}}')
             FROM {} WHERE {} FOR UPDATE",
            target.regclass(),
            self.table,
            self.is_ours()
        );
        self.expect_row(transaction, &lock).await
    }

    /// Records the types for the table `oid`, which is the target of a stream that has not committed to another.
    pub(crate) async fn record_types(&self, transaction: &Transaction, oid: u32, types: &ColumnTypes) -> Result<()> {
        let record = format!(
            "UPDATE {} SET column_types = {}, target = coalesce(CASE WHEN sequence > 0 THEN target END, {oid}::oid)
             WHERE {}",
            self.table,
            literal(&json!(types).to_string()),
            self.is_ours()
        );
        transaction.run(&record).await
    }

    /// Records the key of the table `oid`, in place of what any stream recorded for it.
    pub(crate) async fn record_key(&self, transaction: &Transaction, oid: u32, key: Option<&OwnKey>) -> Result<()> {
        let (key, ours) = (literal(&json!(key).to_string()), self.is_ours());
        let record = format!(
            "UPDATE {} SET own_key = CASE WHEN {ours} THEN {key}::json END
             WHERE ({ours}) OR own_key ->> 'table' = '{oid}'",
            self.table
        );
        transaction.run(&record).await
    }

    pub(crate) async fn is_replaced(&self, transaction: &Transaction) -> Result<bool> {
        let Self { table, stream, epoch, .. } = self;
        transaction
            .holds(&format!("EXISTS (SELECT FROM {table} WHERE {} AND epoch > {epoch})", is_stream(stream)))
            .await
    }

    fn is_ours(&self) -> String {
        format!("{} AND epoch = {} AND writer = '{}'", is_stream(&self.stream), self.epoch, self.writer)
    }

    async fn expect_row<T: serde::de::DeserializeOwned>(&self, transaction: &Transaction, sql: &str) -> Result<T> {
        match transaction.fetch(sql).await? {
            Some(row) => Ok(row),
            None if self.is_replaced(transaction).await? => Err(Error::replaced()),
            None => Err(Error::transient("the stored progress is not where this writer left it")),
        }
    }
}
