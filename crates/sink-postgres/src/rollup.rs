//! Adds a batch's tallies to a rollup's groups. A tally is a number from which an aggregate is worked out: `avg` needs
//! a count and a total.
//!
//! Invariant: a group's state column holds its row count and its other counts and totals exactly, as `numeric`. The
//! sums and averages that people read are worked out from it afresh, so rounding errors never add up. A minimum or a
//! maximum is kept only in its own column.
//!
//! In the statements, `t` is a group of the target, `s` is a staged group, and `m` is the two added up.

use arrow::datatypes::DataType;
use deltatap_core::{Aggregate, Error, Result, Rows, Tally};
use serde::Deserialize;

use crate::{
    connect::Transaction,
    copy::copy_all,
    design::STATE_COLUMN,
    encode::Encoder,
    names::{fingerprint, join},
    target::{Target, TargetColumn},
};

/// What one statement did.
#[derive(Default, Deserialize)]
struct GroupChanges {
    /// How many groups were inserted, less those that were deleted.
    added: i64,
    /// The key of a group in which some count would be negative.
    overdrawn: Option<String>,
}

/// Returns how many more groups the table has than before.
pub(crate) async fn apply(transaction: &Transaction, target: &Target, rows: Rows) -> Result<i64> {
    let sql = RollupSql::new(target);
    let count = Encoder::plain(&DataType::Int64);
    let text = Encoder::plain(&DataType::Utf8);
    let keys = target.key().map(|key| (format!("{} {}", key.quoted, key.real.name), &key.encoder));
    let tallies = sql.tallies.iter().enumerate().map(|(n, tally)| match tally {
        (Tally::Extreme, Some(column)) => (format!("{STATE_COLUMN}_{n} {}", column.real.name), &column.encoder),
        (Tally::Total, _) => (format!("{STATE_COLUMN}_{n} text"), &text),
        _ => (format!("{STATE_COLUMN}_{n} bigint"), &count),
    });
    let (columns, encoders): (Vec<_>, Vec<_>) = keys.chain(tallies).unzip();
    let columns = columns.join(", ");
    let staging_table = format!("pg_temp.deltatap_{}", fingerprint(&columns));
    transaction
        .run(&format!("CREATE TEMP TABLE IF NOT EXISTS {staging_table} ({columns}) ON COMMIT DELETE ROWS"))
        .await?;
    copy_all(transaction, &staging_table, &encoders, rows).await?;

    // A group's key may hold nulls. An index serves `IS NULL` and `=`, but not `IS NOT DISTINCT FROM`. So each
    // combination of null columns gets a statement of its own.
    let nulls = join(", ", target.key().map(|key| format!("{} IS NULL", key.quoted)));
    let patterns = format!(
        "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off;
         SET LOCAL work_mem = '64MB'; SELECT json_agg(DISTINCT ARRAY[{nulls}]) FROM {staging_table}"
    );
    let mut added = 0;
    for nulls in transaction.fetch::<Vec<Vec<bool>>>(&patterns).await?.unwrap_or_default() {
        let changes: GroupChanges =
            transaction.fetch(&sql.statement(&staging_table, &nulls)).await?.unwrap_or_default();
        added += changes.added;
        if let Some(group) = changes.overdrawn {
            return Err(Error::history_lost(format!(
                "the source removed rows from the group {group} that the rollup never counted"
            )));
        }
    }
    Ok(added)
}

/// The pieces of the statement that adds staged groups to the target.
struct RollupSql<'a> {
    target: &'a Target,
    /// The row count, and then each aggregate's tallies with its column.
    tallies: Vec<(Tally, Option<&'a TargetColumn>)>,
    /// SQL for each tally in `s`.
    staged: Vec<String>,
    /// SQL for each tally in `m`.
    merged: Vec<String>,
    /// SQL over `m` for each item of the state column.
    state: Vec<String>,
    /// Each aggregate's column, with SQL over `m` for its value.
    values: Vec<(&'a str, String)>,
}

impl<'a> RollupSql<'a> {
    fn new(target: &'a Target) -> Self {
        let mut sql =
            Self { target, tallies: vec![], staged: vec![], merged: vec![], state: vec![], values: Vec::new() };
        sql.add(Aggregate::Count, Tally::Values, None);
        for (field, column) in target.layout.schema.fields().iter().zip(&target.columns) {
            let Some(aggregate) = Aggregate::of(field) else { continue };
            let tallies = aggregate.tallies(field.data_type()).iter();
            let names: Vec<_> = tallies.map(|&tally| sql.add(aggregate, tally, Some(column))).collect();
            sql.values.push((&column.quoted, value(aggregate, &names)));
        }
        sql
    }

    /// Adds one tally, and returns its name in `m`.
    fn add(&mut self, aggregate: Aggregate, tally: Tally, column: Option<&'a TargetColumn>) -> String {
        let name = format!("{STATE_COLUMN}_{}", self.tallies.len());
        let (staged, merged) = match (tally, column) {
            (Tally::Extreme, Some(TargetColumn { quoted, .. })) => {
                let pick = if aggregate == Aggregate::Min { "least" } else { "greatest" };
                (format!("{}({name})", aggregate.name()), format!("{pick}(t.{quoted}, s.{name})"))
            }
            _ => {
                self.state.push(format!("trim_scale(m.{name})"));
                let cast = if tally == Tally::Total { "::numeric" } else { "" };
                (
                    format!("sum({name}{cast})"),
                    format!("coalesce(t.{STATE_COLUMN}[{}], 0) + s.{name}", self.state.len()),
                )
            }
        };
        self.tallies.push((tally, column));
        self.staged.push(format!("{staged} AS {name}"));
        self.merged.push(format!("{merged} AS {name}"));
        format!("m.{name}")
    }

    /// SQL that applies the staged groups whose key is null exactly where `nulls` says. It gives a [`GroupChanges`].
    fn statement(&self, staging_table: &str, nulls: &[bool]) -> String {
        let Self { target, tallies, staged, merged, state, values } = self;
        let table = &target.design.table;
        let key = target.key_list();
        let rows = format!("m.{STATE_COLUMN}_0");
        let each_key = |condition: &dyn Fn(&str, bool) -> String| {
            join(" AND ", target.key().zip(nulls).map(|(key, &is_null)| condition(&key.quoted, is_null)))
        };
        let in_pattern = each_key(&|key, is_null| format!("({key} IS NULL) = {is_null}"));
        let same = |row: &str| {
            each_key(&|key, is_null| {
                if is_null { format!("t.{key} IS NULL") } else { format!("t.{key} = {row}.{key}") }
            })
        };
        let counts =
            tallies.iter().enumerate().filter(|(_, (tally, _))| !matches!(tally, Tally::Total | Tally::Extreme));
        let written = values.iter().cloned().chain([(STATE_COLUMN, format!("ARRAY[{}]", state.join(", ")))]);
        let (columns, values): (Vec<_>, Vec<_>) = written.unzip();
        format!(
            "WITH m AS (
                SELECT {staged_key}, t.ctid IS NOT NULL AS {STATE_COLUMN}_found, {merged}
                FROM (SELECT {key}, {staged} FROM {staging_table} WHERE {in_pattern} GROUP BY {key}) s
                LEFT JOIN {table} t ON {same_as_s}),
             emptied AS (DELETE FROM {table} t USING m WHERE {same_as_m} AND {STATE_COLUMN}_found AND {rows} = 0 RETURNING 1),
             changed AS (
                UPDATE {table} t SET ({columns}) = ROW({values}) FROM m
                WHERE {same_as_m} AND {STATE_COLUMN}_found AND {rows} > 0),
             begun AS (
                INSERT INTO {table} ({key}, {columns}) SELECT {key}, {values} FROM m
                WHERE NOT {STATE_COLUMN}_found AND {rows} > 0 RETURNING 1)
             SELECT json_build_object(
                'added', (SELECT count(*) FROM begun) - (SELECT count(*) FROM emptied),
                'overdrawn', (SELECT {shown} FROM m WHERE {negative} LIMIT 1))",
            staged_key = join(", ", target.key().map(|key| format!("s.{}", key.quoted))),
            staged = staged.join(", "),
            merged = merged.join(", "),
            columns = columns.join(", "),
            values = values.join(", "),
            same_as_s = same("s"),
            same_as_m = same("m"),
            shown = target.shown_key("m"),
            negative = join(" OR ", counts.map(|(n, _)| format!("m.{STATE_COLUMN}_{n} < 0"))),
        )
    }
}

/// SQL for an aggregate's value, given the names of its tallies. A cast to a float fails on overflow or underflow, so
/// those cases are handled first.
fn value(aggregate: Aggregate, tallies: &[String]) -> String {
    let largest = format!("{:.0}", f64::MAX);
    match (aggregate, tallies) {
        (Aggregate::Sum, [values, total]) => format!("CASE WHEN {values} > 0 THEN {total} END"),
        (_, [values, total]) => format!("CASE WHEN {values} > 0 THEN {total} / {values} END"),
        (_, [values, total, rising, falling]) => {
            let finite = match aggregate {
                Aggregate::Sum => {
                    format!(
                        "WHEN abs({total}) > {largest} THEN sign({total})::float8 * 'Infinity' ELSE {total}::float8"
                    )
                }
                _ => format!(
                    "WHEN abs({total}) > {largest} THEN ({total} / {values})::float8
                     WHEN abs({total}) < {values} * 2.5e-324 THEN 0 ELSE {total}::float8 / {values}::float8"
                ),
            };
            format!(
                "CASE WHEN {values} <= 0 THEN NULL WHEN {rising} > 0 AND {falling} > 0 THEN 'NaN'::float8
                 WHEN {rising} > 0 THEN 'Infinity' WHEN {falling} > 0 THEN '-Infinity' {finite} END"
            )
        }
        _ => tallies[0].clone(),
    }
}
