//! Tries an expression as a `where`, both on rows in memory and pushed down to a real source.
//!
//! Spark has written the table with a file for each row, so every file's statistics are as tight as they can be.

use std::{path::Path, sync::Arc};

use arrow::{
    array::AsArray,
    datatypes::{Int32Type, SchemaRef},
};
use deltatap_core::{Context, Options, Scan, SourceFactory, TableBrowser};
use deltatap_server::{Config, Server, SharedTable};
use deltatap_source::{DeltaFactory, SharingFactory};
use deltatap_sql::{Query, Transform};
use fastrand::Rng;
use futures::TryStreamExt;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{
    awkward::COLUMNS,
    cell::{Answer, Cell},
    oracle::Spark,
    table::Table,
    verdict::{Verdict, judge},
};

pub(crate) struct Filters {
    /// The folder itself, and a share of it.
    sources: [Arc<dyn TableBrowser>; 2],
    _server: Server,
    runtime: Runtime,
    /// How many conditions have reached the sources.
    pub(crate) pushed_down: u64,
}

impl Filters {
    pub(crate) fn new(folder: &Path) -> Self {
        let runtime = Runtime::new().unwrap();
        let config = Config::new([SharedTable::local("a.b.c", folder).unwrap()]);
        let server = runtime.block_on(Server::bind("127.0.0.1:0", config)).unwrap();
        let open = |factory: &dyn SourceFactory, options| {
            factory.browse(Options::new(options).unwrap(), &Context::default()).unwrap()
        };
        let shared = open(&SharingFactory, json!({"table": "a.b.c", "profile": server.profile()}));
        Self {
            sources: [open(&DeltaFactory, json!({"table": folder})), shared],
            _server: server,
            runtime,
            pushed_down: 0,
        }
    }

    /// Says what is wrong, if anything is. `sql` has already been found to give Spark's values.
    pub(crate) fn difference(&mut self, spark: &mut Spark, table: &Table, sql: &str, seed: u64) -> Option<String> {
        let condition = as_condition(table, sql, &mut Rng::with_seed(seed));
        let Answer::Rows { cells, .. } = table.evaluate(&condition) else { return None };
        let queries = [Query::parse(Some(&condition), &["id".into()]).unwrap()];
        let filter = Transform::compile(&queries, &table.rows.schema()).unwrap();
        let changes = table.changes(&filter);
        for (row, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.has_failed()) {
            if filter.apply(&changes.slice(row, 1)).ok().map(|kept| kept.num_rows() == 1) != Some(cell.is("true")) {
                return Some(format!("`where {condition}` is wrong about row {row}"));
            }
        }
        filter.scan().predicate.as_ref()?;
        self.pushed_down += 1;
        if let Verdict::Different(how) = judge(spark, table, &condition) {
            return Some(format!("{condition}: {how}"));
        }
        let read = self.ids_read(&self.sources[seed as usize % 2], &queries);
        let is_dropped = |(row, cell): &(i32, &Cell)| cell.is("true") && !read.contains(row);
        (0..).zip(&cells).find(is_dropped).map(|(row, _)| format!("`where {condition}` skips the file of row {row}"))
    }

    fn ids_read(&self, source: &Arc<dyn TableBrowser>, queries: &[Query]) -> Vec<i32> {
        let scan_for = |schema: &SchemaRef| Ok(Scan::clone(Transform::compile(queries, schema)?.scan()));
        let batches: Vec<_> =
            self.runtime.block_on(async { source.snapshot(None, &scan_for).await?.rows.try_collect().await }).unwrap();
        batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int32Type>().values().to_vec()).collect()
    }
}

/// A condition as it is. Any other value is compared with a column, which is pushed down if the value is a constant.
fn as_condition(table: &Table, sql: &str, random: &mut Rng) -> String {
    let type_name = table.type_of(sql).unwrap();
    if type_name == "boolean" {
        return sql.into();
    }
    let is_number =
        |name: &str| name.ends_with("int") || ["float", "double"].contains(&name) || name.starts_with("decimal");
    let is_alike = |own: &str| {
        own == type_name
            || is_number(own) && is_number(&type_name)
            || own.starts_with(['d', 't']) && type_name.starts_with(['d', 't'])
    };
    let alike = COLUMNS.iter().filter(|(_, own, _)| is_alike(&own.to_lowercase()));
    let column = random.choice(Vec::from_iter(alike)).map_or("NULL", |(name, ..)| name);
    let operator = random.choice(["=", "<>", "<", "<=", ">", ">=", "<=>"]).unwrap();
    let comparison = format!("{} {column} {operator} ({sql})", random.choice(["", "", "NOT"]).unwrap());
    if table.compile(&comparison).is_ok() { comparison } else { format!("({sql}) IS NULL") }
}
