//! Changes a mirror's rows as sets, in one of two ways.
//!
//! Deleting rows and copying their successors in costs the server about half of what updating them does, but is right
//! only where nothing can tell the difference. Any other table is updated from a temporary one.

mod direct;
mod staged;

use deltatap_core::{Error, Result, Rows};

use crate::{
    catalog::Relation,
    connect::Transaction,
    copy::copy_all,
    error::UNIQUE,
    names::{join, literal},
    target::Target,
};

pub(crate) async fn merge(transaction: &Transaction, target: &Target, now: &Relation, rows: Rows) -> Result<()> {
    match direct::key_types(target) {
        Some(types) if target.order_by.is_empty() && rows_are_disposable(target, now) => {
            direct::merge(transaction, target, &types, rows).await
        }
        _ => staged::merge(transaction, target, rows).await,
    }
}

/// Readers see the old rows until the commit, which TRUNCATE would not allow.
pub(crate) async fn replace(transaction: &Transaction, target: &Target, now: &Relation, rows: Rows) -> Result<()> {
    if target.design.key.is_empty() || rows_are_disposable(target, now) {
        transaction.run(&format!("DELETE FROM {}", target.design.table)).await?;
        copy_all(transaction, &target.destination(), &target.encoders(), rows).await.map(drop)
    } else {
        staged::replace(transaction, target, now, rows).await
    }
}

/// Whether a row holds nothing but what we write, and concerns no row with another key.
fn rows_are_disposable(target: &Target, now: &Relation) -> bool {
    let key = target.design.names(&target.design.key);
    let mut constraints = now.indexes.iter().filter(|index| index.constrains);
    !now.watched
        && now.columns.len() == target.columns.len()
        && constraints.all(|index| index.enforces(&key) && index.columns.len() == key.len())
}

fn key_is_live(key: &str) -> Error {
    Error::data(format!("the source inserted the key {key}, which the table already has")).help(UNIQUE)
}

/// SQL for the key of the row called `row`, as a JSON string such as `id=7, region="eu"`.
fn shown_key(target: &Target, row: &str) -> String {
    let names = target.design.names(&target.design.key);
    let parts = names.into_iter().zip(target.key()).map(|(name, column)| {
        format!("{} || left(to_json({row}.{})::text, 200)", literal(&format!("{name}=")), column.quoted)
    });
    format!("to_json({})", join(" || ', ' || ", parts))
}
