//! Shares connections among many streams. A stream holds a connection for one transaction.
//!
//! Invariant: a stream reserves all the connections that it may need at once, as a [`Lease`]. It never waits for more
//! while it holds any. So staged parts that wait for their turn to commit cannot deadlock the pool.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use deltatap_core::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;

use super::server::{Connection, Server};
use crate::{error::classify, names::literal};

/// Every transaction starts with these. They are local to it, so they work behind a pooler too. The role's time limits
/// are lifted, because a load that outlasts one would be retried for ever.
const TRANSACTION_SETTINGS: &str = "
    SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL lock_timeout = '10s'; SET LOCAL jit = off; SET LOCAL client_min_messages = error;
    SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) <> '0';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// An idle connection is closed after this long, because a serverless database sleeps only once it has no connections.
const LONGEST_IDLE: Duration = Duration::from_secs(120);

pub(crate) struct Pool {
    server: Server,
    size: usize,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<IdleConnection>>,
}

struct IdleConnection {
    connection: Connection,
    /// Closes the connection unless it is taken first.
    timer: AbortOnDropHandle<()>,
}

/// The right to a number of connections.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    _permits: OwnedSemaphorePermit,
}

/// An open transaction. Dropping it closes its connection, which rolls it back.
pub(crate) struct Transaction {
    connection: Connection,
    lease: Arc<Lease>,
}

impl Pool {
    pub(crate) fn new(server: Server, size: usize) -> Self {
        Self { server, size, permits: Arc::new(Semaphore::new(size)), idle: Mutex::default() }
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn address(&self) -> &str {
        &self.server.address
    }

    pub(crate) async fn lease(self: &Arc<Self>, connections: usize) -> Arc<Lease> {
        let permits = self.permits.clone().acquire_many_owned(connections as u32).await;
        Arc::new(Lease { pool: self.clone(), _permits: permits.expect("the semaphore is never closed") })
    }

    fn take_idle(&self) -> Option<Connection> {
        self.idle.lock().expect("no holder panics").pop().map(|idle| idle.connection)
    }

    fn put_idle(self: &Arc<Self>, connection: Connection) {
        let timer = AbortOnDropHandle::new(tokio::spawn(close_when_stale(Arc::downgrade(self))));
        self.idle.lock().expect("no holder panics").push(IdleConnection { connection, timer });
    }
}

async fn close_when_stale(pool: Weak<Pool>) {
    tokio::time::sleep(LONGEST_IDLE).await;
    if let Some(pool) = pool.upgrade() {
        pool.idle.lock().expect("no holder panics").retain(|idle| idle.timer.as_ref().id() != tokio::task::id());
    }
}

impl Lease {
    /// Starts a transaction, during which the connection shows as `name` in `pg_stat_activity`.
    pub(crate) async fn begin(self: &Arc<Self>, name: &str) -> Result<Transaction> {
        self.begin_as("READ COMMITTED", name).await
    }

    /// Starts a transaction that cannot write, and whose statements all see the same moment.
    pub(crate) async fn begin_reading(self: &Arc<Self>) -> Result<Transaction> {
        self.begin_as("REPEATABLE READ READ ONLY", "deltatap").await
    }

    async fn begin_as(self: &Arc<Self>, isolation: &str, name: &str) -> Result<Transaction> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL {isolation}; {TRANSACTION_SETTINGS}; SET LOCAL application_name = {}",
            literal(name)
        );
        loop {
            let (connection, was_idle) = match self.pool.take_idle() {
                Some(connection) => (connection, true),
                None => (self.pool.server.connect().await?, false),
            };
            let transaction = Transaction { connection, lease: self.clone() };
            match transaction.run(&begin).await {
                // The server may have closed it while it lay in the pool.
                Err(error) if was_idle && error.kind() == ErrorKind::Transient => {}
                outcome => return outcome.map(|()| transaction),
            }
        }
    }
}

impl Transaction {
    pub(crate) fn client(&self) -> &Client {
        &self.connection.client
    }

    pub(crate) fn lease(&self) -> Arc<Lease> {
        self.lease.clone()
    }

    /// Runs any number of statements in one round trip.
    pub(crate) async fn run(&self, sql: &str) -> Result<()> {
        self.client().batch_execute(sql).await.map_err(classify)
    }

    /// Runs statements of which at most one returns a row, and reads that row's one cell as JSON.
    pub(crate) async fn fetch<T: DeserializeOwned>(&self, sql: &str) -> Result<Option<T>> {
        let messages = self.client().simple_query(sql).await.map_err(classify)?;
        let cell = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        let unexpected = |cause| Error::failed("the server's answer is not what PostgreSQL gives").caused_by(cause);
        cell.map(serde_json::from_str).transpose().map_err(unexpected)
    }

    /// Runs any number of statements in one round trip, and returns how many rows each of them changed or gave.
    pub(crate) async fn count_each(&self, sql: &str) -> Result<Vec<i64>> {
        let messages = self.client().simple_query(sql).await.map_err(classify)?;
        let count = |message| match message {
            SimpleQueryMessage::CommandComplete(count) => Some(count as i64),
            _ => None,
        };
        Ok(messages.into_iter().filter_map(count).collect())
    }

    /// Runs one statement, and returns how many rows it changed.
    pub(crate) async fn count(&self, sql: &str) -> Result<i64> {
        Ok(self.count_each(sql).await?.iter().sum())
    }

    /// Whether the SQL `condition` is true.
    pub(crate) async fn holds(&self, condition: &str) -> Result<bool> {
        Ok(self.fetch(&format!("SELECT to_json({condition})")).await? == Some(true))
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.run("COMMIT").await?;
        self.lease.pool.put_idle(self.connection);
        Ok(())
    }
}
