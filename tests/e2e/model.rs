//! Gives what a target should hold and what it does hold in one form, so that a test can compare them.
//!
//! The form is sorted lines: `id|status|amount` for a row, with `version|change type|` in front for a change.

use deltatap_synth::{Order, Orders};
use deltatap_testkit::services::Postgres;
use serde_json::{Value, json};

pub(crate) fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort();
    lines
}

pub(crate) fn line(order: &Order) -> String {
    format!("{}|{}|{}", order.id, order.status, order.amount())
}

pub(crate) fn rows(orders: &Orders) -> Vec<String> {
    sorted(orders.rows().iter().map(line))
}

/// The changes of the versions from `first` on.
pub(crate) fn changes(orders: &Orders, first: u64) -> Vec<String> {
    let changes = orders.changes().iter().filter(|change| change.version >= first);
    sorted(changes.map(|change| format!("{}|{}|{}", change.version, change.kind.as_str(), line(&change.order))))
}

/// What a `changes` target holds if it began with the snapshot `first_rows`, taken at `version`.
pub(crate) fn snapshot_then_changes(first_rows: &[String], version: u64, orders: &Orders) -> Vec<String> {
    sorted(first_rows.iter().map(|row| format!("{version}|insert|{row}")).chain(changes(orders, version + 1)))
}

pub(crate) fn json_row(row: &Value) -> String {
    let amount = row["amount"].as_f64().or_else(|| row["amount"].as_str()?.parse().ok()).unwrap();
    format!("{}|{}|{amount:.2}", row["id"], row["status"].as_str().unwrap())
}

pub(crate) fn json_change(row: &Value) -> String {
    format!("{}|{}|{}", row["_commit_version"], row["_change_type"].as_str().unwrap(), json_row(row))
}

/// A sink into the table `copy`, with `settings`.
pub(crate) fn into_postgres(db: &Postgres, settings: Value) -> Value {
    let mut sink = json!({"type": "postgres", "url": db.url, "table": "copy"});
    crate::project::merge(&mut sink, settings);
    sink
}

pub(crate) async fn postgres_rows(db: &Postgres, table: &str) -> Vec<String> {
    postgres_lines(db, "id, status, amount", table).await
}

pub(crate) async fn postgres_changes(db: &Postgres, table: &str) -> Vec<String> {
    postgres_lines(db, "_commit_version, _change_type, id, status, amount", table).await
}

async fn postgres_lines(db: &Postgres, columns: &str, table: &str) -> Vec<String> {
    if db.has_table(table).await {
        sorted(db.rows(&format!("SELECT {columns} FROM {table}")).await)
    } else {
        Vec::new()
    }
}
