//! The options of `type: postgres`, and the factory that turns them into a sink.

use std::{
    collections::{HashMap, hash_map::Entry},
    num::NonZeroU16,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use deltatap_core::{Context, Error, Result, Secret, Sink, SinkFactory};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    connect::{Pool, Server},
    names::TableName,
    settings::{ColumnCase, DEFAULT_PROGRESS_TABLE, TableSettings},
    sink::PostgresSink,
};

const DEFAULT_CONNECTIONS: u16 = 8;

/// Writes rows to a Postgres table, exactly once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostgresConfig {
    /// Connection URL, such as `postgres://loader:password@localhost/sales`, or libpq's `key=value` form.
    url: Secret,
    /// The table, such as `public.orders`. As in SQL, a name is in lower case unless it is in double quotes. A table
    /// that does not exist is created.
    table: String,
    /// Indexes to add. Each is a column or a list of columns. A mirror builds them after its first load.
    #[serde(default)]
    index: Vec<Vec<String>>,
    /// The letter case of the columns that deltatap creates. The default is `keep`.
    #[serde(default)]
    column_case: ColumnCase,
    /// The most connections to open. All sinks with the same `url` and the same limit share them. The default is 8.
    max_connections: Option<NonZeroU16>,
    /// The table that holds each stream's position. The default is `_deltatap_progress` in the schema of `table`.
    progress_table: Option<String>,
}

/// Makes the sinks of `type: postgres`. Sinks that connect in the same way share one pool of connections.
#[derive(Default)]
pub struct PostgresFactory {
    pools: Mutex<HashMap<PoolKey, Arc<Pool>>>,
}

/// Sinks share a pool if they agree on all of these.
#[derive(PartialEq, Eq, Hash)]
struct PoolKey {
    url: String,
    /// The same `url` can mean different files, because a relative path starts at the pipeline file.
    files: Vec<PathBuf>,
    size: u16,
}

impl SinkFactory for PostgresFactory {
    const KIND: &'static str = "postgres";
    type Config = PostgresConfig;

    fn build(&self, config: PostgresConfig, context: &Context) -> Result<Arc<dyn Sink>> {
        let PostgresConfig { url, table, index, column_case, max_connections, progress_table } = config;
        let table = TableName::parse(&table).map_err(|error| error.at("table"))?;
        let progress_table = match progress_table {
            Some(name) => TableName::parse(&name).map_err(|error| error.at("progress_table"))?,
            None => table.sibling(DEFAULT_PROGRESS_TABLE),
        };
        if progress_table == table {
            return Err(Error::config("`table` is the progress table").help("choose another table").at("table"));
        }
        if index.iter().any(Vec::is_empty) {
            return Err(Error::config("an index has no columns").help("name its columns").at("index"));
        }
        let server = Server::new(url.expose(), context).map_err(|error| error.at("url"))?;
        let size = max_connections.map_or(DEFAULT_CONNECTIONS, NonZeroU16::get);
        let key = PoolKey { url: url.expose().into(), files: server.files(), size };
        let pool = match self.pools.lock().expect("no holder panics").entry(key) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(Arc::new(Pool::new(server, size.into()))).clone(),
        };
        Ok(Arc::new(PostgresSink::new(pool, TableSettings { table, progress_table, index, column_case })))
    }
}
