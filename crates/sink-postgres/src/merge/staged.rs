//! Merges through a temporary table, so that a row that stays is updated in place.
//!
//! In the statements, `t` is the target and `s` is a staged row. Deletes come first, then updates, then inserts, so
//! that a value can pass from one row to another under a unique constraint.

use deltatap_core::{Error, MergeOp, Result, Rows};

use super::{ranking, shown_key};
use crate::{
    connect::Transaction,
    copy::copy_all,
    encode::Encoder,
    footprint,
    names::{fingerprint, join},
    target::{Bound, Target},
};

/// Up to this many rows are looked up in the key's index. More are worth statistics and a free choice of join.
const FEW_ROWS: i64 = 10_000;
const OP: &str = MergeOp::COLUMN;

pub(super) async fn merge(transaction: &Transaction, target: &Target, rows: Rows) -> Result<i64> {
    let stage = Stage::fill(transaction, target, Some(&Encoder::merge_op()), rows).await?;
    let Stage { name, same_key, .. } = &stage;
    let mut takes_over = is("s", &[MergeOp::Upsert]);
    let mut deleted = 0;
    if target.layout.order_by.is_empty() {
        let (table, leaves) = (&target.design.table, is("s", &[MergeOp::Delete]));
        deleted =
            transaction.count(&format!("DELETE FROM {table} t USING {name} s WHERE {same_key} AND {leaves}")).await?;
        if let Some(key) = stage.first_key(transaction, &is("s", &[MergeOp::Insert, MergeOp::ExpectAbsent])).await? {
            return Err(Error::repeated_key(&key));
        }
    } else {
        takes_over = format!("({takes_over} OR {})", ranking::winning_offers(transaction, &stage).await?);
    }
    let enters = is("s", &[MergeOp::Insert, MergeOp::Upsert, MergeOp::Offer]);
    let counts = transaction.count_each(&stage.update_and_insert(&takes_over, &enters)).await?;
    let inserted = counts.last().copied().unwrap_or_default();
    Ok(inserted - deleted)
}

pub(super) async fn replace(transaction: &Transaction, target: &Target, rows: Rows) -> Result<i64> {
    let stage = Stage::fill(transaction, target, None, rows).await?;
    let Stage { name, same_key, .. } = &stage;
    let table = &target.design.table;
    transaction.run(&format!("DELETE FROM {table} t WHERE NOT EXISTS (SELECT FROM {name} s WHERE {same_key})")).await?;
    // Comparing stored bytes works for types that have no equality, and leaves unchanged rows alone.
    let differs = format!("{} *<> {}", target.record("t"), target.record("s"));
    transaction.run(&stage.update_and_insert(&differs, "true")).await?;
    footprint::count_rows(transaction, table).await
}

pub(super) struct Stage<'a> {
    pub(super) target: &'a Target,
    pub(super) name: String,
    pub(super) same_key: String,
}

impl<'a> Stage<'a> {
    /// `op` encodes the last column of a merge. Rows without one are the whole of the table.
    async fn fill(transaction: &Transaction, target: &'a Target, op: Option<&Encoder>, rows: Rows) -> Result<Self> {
        let columns = join(", ", target.columns.iter().map(|column| format!("{} {}", column.quoted, column.real.name)));
        let columns = format!("{columns}, {OP} smallint, {} smallint", ranking::STANDING);
        let key = target.key_list();
        // A connection keeps one table for each shape, since making one for each batch would bloat the catalogs.
        let short_name = format!("deltatap_{}", fingerprint(&format!("{columns} {key} {:?}", target.layout.order_by)));
        let name = format!("pg_temp.{short_name}");
        let mut create = format!("CREATE TEMP TABLE IF NOT EXISTS {name} ({columns}) ON COMMIT DELETE ROWS");
        if !target.layout.order_by.is_empty() {
            create += &format!("; CREATE INDEX IF NOT EXISTS {short_name}_key ON {name} ({key})");
        }
        transaction.run(&create).await?;

        let mut encoders = target.encoders();
        encoders.extend(op);
        let last = if op.is_some() { format!(", {OP}") } else { String::new() };
        let count = copy_all(transaction, &format!("{name} ({}{last})", target.column_list()), &encoders, rows).await?;
        let plans = if op.is_some() && count <= FEW_ROWS {
            "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off".into()
        } else {
            format!("SET LOCAL work_mem = '64MB'; ANALYZE {name} ({key}, {OP})")
        };
        transaction.run(&plans).await?;
        Ok(Self { target, name, same_key: target.same_key("t", "s") })
    }

    /// The key of a staged row that has a live one, and for which `condition` holds.
    pub(super) async fn first_key(&self, transaction: &Transaction, condition: &str) -> Result<Option<String>> {
        let Self { target, name, same_key } = self;
        let (shown, table) = (shown_key(target, "s"), &target.design.table);
        transaction
            .fetch(&format!("SELECT {shown} FROM {name} s JOIN {table} t ON {same_key} WHERE {condition} LIMIT 1"))
            .await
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

/// SQL that holds when the staged row called `row` has one of `ops`.
pub(super) fn is(row: &str, ops: &[MergeOp]) -> String {
    format!("{row}.{OP} IN ({})", join(", ", ops.iter().map(|&op| (op as u8).to_string())))
}
