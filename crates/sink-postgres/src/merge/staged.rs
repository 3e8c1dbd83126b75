//! Merges through a temporary table, so that a row that stays is updated in place.
//!
//! In the statements, `t` is the target and `s` is a staged row. Deletes come first, then updates, then inserts, so
//! that a value can pass from one row to another under a unique constraint.

use deltatap_core::{Error, MergeOp, Result, Rows};

use super::shown_key;
use crate::{
    connect::Transaction,
    copy::copy_all,
    encode::Encoder,
    names::{fingerprint, join},
    target::{Bound, Target},
    types::Kind,
};

/// Up to this many rows are looked up in the key's index. More are worth statistics and a free choice of join.
const FEW_ROWS: u64 = 10_000;
const OP: &str = MergeOp::COLUMN;

pub(super) async fn merge(transaction: &Transaction, target: &Target, rows: Rows) -> Result<()> {
    let stage = Stage::fill(transaction, target, Some(&Encoder::merge_op()), rows).await?;
    let Stage { name, same_key, .. } = &stage;
    let table = &target.design.table;
    let first_key = |condition: String| {
        format!(
            "SELECT {} FROM {name} s JOIN {table} t ON {same_key} WHERE {condition} LIMIT 1",
            shown_key(target, "s")
        )
    };
    let delete = format!("DELETE FROM {table} t USING {name} s WHERE {same_key} AND {}", is("s", &[MergeOp::Delete]));
    transaction.run(&delete).await?;
    let live = first_key(is("s", &[MergeOp::Insert, MergeOp::Vacant]));
    if let Some(key) = transaction.fetch::<String>(&live).await? {
        return Err(Error::repeated_key(&key));
    }

    let mut takes_over = is("s", &[MergeOp::Upsert]);
    if !target.layout.order_by.is_empty() {
        let order_by = || target.layout.order_by.iter().map(|&index| &target.columns[index]);
        let sibling = |op, condition: String| {
            let (same_key, is_op) = (target.same_key("o", "s"), is("o", &[op]));
            format!("EXISTS (SELECT FROM {name} o WHERE {same_key} AND {is_op} AND {condition})")
        };
        let (retracts, succeeded) =
            (is("s", &[MergeOp::Retract]), sibling(MergeOp::Offer, exceeds(order_by(), "o", true)));
        let lost = first_key(format!("{retracts} AND {} AND NOT {succeeded}", is_live(target, "s")));
        if let Some(key) = transaction.fetch::<String>(&lost).await? {
            return Err(Error::history_lost(format!(
                "the source removed the latest row of the key {key}, and the mirror does not have the one before it"
            ))
            .help("set `on_history_lost: resync` to reload the mirror when this happens"));
        }
        takes_over = format!(
            "({takes_over} OR {} AND ({} OR {}))",
            is("s", &[MergeOp::Offer]),
            exceeds(order_by().chain(&target.columns), "s", false),
            sibling(MergeOp::Retract, is_live(target, "o"))
        );
    }
    let enters = is("s", &[MergeOp::Insert, MergeOp::Upsert, MergeOp::Offer]);
    transaction.run(&stage.update_and_insert(&takes_over, &enters)).await
}

pub(super) async fn replace(transaction: &Transaction, target: &Target, rows: Rows) -> Result<()> {
    let stage = Stage::fill(transaction, target, None, rows).await?;
    let Stage { name, same_key, .. } = &stage;
    let table = &target.design.table;
    transaction.run(&format!("DELETE FROM {table} t WHERE NOT EXISTS (SELECT FROM {name} s WHERE {same_key})")).await?;
    // Comparing stored bytes works for types that have no equality, and leaves unchanged rows alone.
    let image = |row| join(", ", target.columns.iter().map(|column| format!("{row}.{}", column.quoted)));
    let differs = format!("ROW({})::record *<> ROW({})::record", image("t"), image("s"));
    transaction.run(&stage.update_and_insert(&differs, "true")).await
}

struct Stage<'a> {
    target: &'a Target,
    name: String,
    same_key: String,
}

impl<'a> Stage<'a> {
    /// `op` encodes the last column of a merge. Rows without one are the whole of the table.
    async fn fill(transaction: &Transaction, target: &'a Target, op: Option<&Encoder>, rows: Rows) -> Result<Self> {
        let columns = join(", ", target.columns.iter().map(|column| format!("{} {}", column.quoted, column.real.name)));
        let key = target.key_list();
        // A connection keeps one table for each shape, since making one for each batch would bloat the catalogs.
        let short_name = format!("deltatap_{}", fingerprint(&format!("{columns} {key} {:?}", target.layout.order_by)));
        let name = format!("pg_temp.{short_name}");
        let mut create =
            format!("CREATE TEMP TABLE IF NOT EXISTS {name} ({columns}, {OP} smallint) ON COMMIT DELETE ROWS");
        if !target.layout.order_by.is_empty() {
            create += &format!("; CREATE INDEX IF NOT EXISTS {short_name}_key ON {name} ({key})");
        }
        transaction.run(&create).await?;

        let mut encoders = target.encoders();
        encoders.extend(op);
        let destination = if op.is_some() { name.clone() } else { format!("{name} ({})", target.column_list()) };
        let count = copy_all(transaction, &destination, &encoders, rows).await?;
        let plans = if op.is_some() && count <= FEW_ROWS {
            "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off".into()
        } else {
            format!("SET LOCAL work_mem = '64MB'; ANALYZE {name} ({key}, {OP})")
        };
        transaction.run(&plans).await?;
        Ok(Self { target, name, same_key: target.same_key("t", "s") })
    }

    fn update_and_insert(&self, takes_over: &str, enters: &str) -> String {
        let Self { target, name, same_key } = self;
        let table = &target.design.table;
        let insert = format!(
            "INSERT INTO {} OVERRIDING SYSTEM VALUE SELECT {} FROM {name} s
             WHERE {enters} AND NOT EXISTS (SELECT FROM {table} t WHERE {same_key})",
            target.destination(),
            target.column_list()
        );
        let values = target.columns.iter().enumerate().filter(|(index, _)| !target.design.key.contains(index));
        let assignments = join(", ", values.map(|(_, Bound { quoted, .. })| format!("{quoted} = s.{quoted}")));
        if assignments.is_empty() {
            return insert;
        }
        format!("UPDATE {table} t SET {assignments} FROM {name} s WHERE {same_key} AND {takes_over}; {insert}")
    }
}

fn is(row: &str, ops: &[MergeOp]) -> String {
    format!("{row}.{OP} IN ({})", join(", ", ops.iter().map(|&op| (op as u8).to_string())))
}

/// SQL that holds when `row` equals `t` in every column.
fn is_live(target: &Target, row: &str) -> String {
    let same = |column| format!("{} IS NOT DISTINCT FROM {}", comparable(column, row), comparable(column, "t"));
    join(" AND ", target.columns.iter().map(same))
}

/// SQL that holds when `row` is greater than `t` in the first column where they differ, with nulls lowest.
fn exceeds<'a>(columns: impl Iterator<Item = &'a Bound>, row: &str, if_equal: bool) -> String {
    let cases = columns.map(|column| {
        let (ours, theirs) = (comparable(column, row), comparable(column, "t"));
        format!("WHEN {ours} IS DISTINCT FROM {theirs} THEN coalesce({ours} > {theirs}, {theirs} IS NULL)")
    });
    format!("CASE {} ELSE {if_equal} END", join(" ", cases))
}

/// A value in a form that orders as the source's does: text by its bytes, whatever the column's collation.
fn comparable(column: &Bound, row: &str) -> String {
    match column.real.kind {
        Kind::Text { .. } | Kind::Json | Kind::Jsonb | Kind::Array { .. } | Kind::Other => {
            format!("({row}.{}::text COLLATE \"C\")", column.quoted)
        }
        _ => format!("{row}.{}", column.quoted),
    }
}
