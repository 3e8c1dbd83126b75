//! Applies a batch of changes to a mirror, or replaces all of its rows. There are two ways to merge:
//!
//! - [`direct`] deletes the old rows and copies the new ones in. That costs the server less than updating them. But it
//!   is right only where nothing can tell the difference: see [`rows_are_disposable`].
//! - [`staged`] copies the batch into a temporary table and updates the target from there. It works for any table.

mod decode;
mod direct;
mod ranking;
mod staged;
mod staging_table;

use std::{collections::BTreeSet, mem};

use deltatap_core::{Result, Rows};

use crate::{
    catalog::Relation,
    connect::Transaction,
    copy::copy_all,
    ddl,
    design::TableDesign,
    names::{TableName, join, quote},
    publications,
    target::Target,
};

/// SQL that holds if the user may make temporary tables.
pub(crate) const MAY_CREATE_TEMP_TABLES: &str = "has_database_privilege(current_database(), 'TEMPORARY')";

/// Returns how many more rows the table has than before.
pub(crate) async fn merge(transaction: &Transaction, target: &Target, relation: &Relation, rows: Rows) -> Result<i64> {
    match direct::key_types(target) {
        Some(types) if target.layout.order_by.is_empty() && rows_are_disposable(&target.design, relation) => {
            direct::merge(transaction, target, &types, rows).await
        }
        _ => staged::merge(transaction, target, rows).await,
    }
}

/// Makes `rows` the table's only rows, and returns how many they are. It deletes rather than truncates, so that readers
/// see the old rows until the commit.
///
/// `indexes` are the statements for the indexes that are still to be built. If this function runs them, it empties the
/// list.
pub(crate) async fn replace(
    transaction: &Transaction,
    target: &Target,
    relation: &Relation,
    indexes: &mut Vec<String>,
    rows: Rows,
) -> Result<i64> {
    let design = &target.design;
    // If the table has an index, comparing rows takes about as long as writing them all again, and leaves far less to
    // vacuum. So all are rewritten only where that is cheaper or is the only way.
    let writes_all = design.key.is_empty()
        || (rows_are_disposable(design, relation)
            && (relation.indexes.is_empty() || !transaction.holds(MAY_CREATE_TEMP_TABLES).await?));
    if writes_all {
        transaction.run(&format!("DELETE FROM {}", design.table)).await?;
        return copy_all(transaction, &target.destination(), &target.encoders(), rows).await;
    }
    if !indexes.is_empty() {
        // Build the key first, because a published table takes no updates or deletes without one.
        remove_unkeyable(transaction, target, relation).await?;
        ddl::build_indexes(transaction, &mem::take(indexes)).await?;
    }
    staged::replace(transaction, target, rows).await
}

/// Sets the columns called `names` to null. A column that cannot be null gets its default.
pub(crate) async fn empty_columns(
    transaction: &Transaction,
    table: &TableName,
    relation: &Relation,
    names: &BTreeSet<String>,
) -> Result<()> {
    let columns = || relation.columns.iter().filter(|column| names.contains(&column.name) && !column.generated);
    if columns().next().is_none() {
        return Ok(());
    }
    let assignments = columns()
        .map(|column| format!("{} = {}", quote(&column.name), if column.not_null { "DEFAULT" } else { "NULL" }));
    let filled = join(" OR ", columns().map(|column| format!("num_nonnulls({}) > 0", quote(&column.name))));
    transaction.run(&format!("UPDATE {table} SET {} WHERE {filled}", join(", ", assignments))).await
}

/// Removes rows whose key is null or repeated, so that the key can be built. A failed load can leave such rows.
async fn remove_unkeyable(transaction: &Transaction, target: &Target, relation: &Relation) -> Result<()> {
    let table = &target.design.table;
    let key = target.key_list();
    let unkeyable = format!(
        "SELECT tableoid, ctid FROM (
            SELECT tableoid, ctid, ROW({key}) IS NOT NULL AND row_number() OVER (PARTITION BY {key}) = 1 AS stays
            FROM {table}) ranked WHERE NOT stays"
    );
    if transaction.holds(&format!("EXISTS ({unkeyable})")).await? {
        let mut statements = publications::missing_identities(transaction, relation, false).await?;
        statements.push(format!("DELETE FROM {table} WHERE (tableoid, ctid) IN ({unkeyable})"));
        transaction.run(&statements.join("; ")).await?;
    }
    Ok(())
}

/// Whether deleting a row and inserting it again is the same as updating it. That holds if nothing observes updates,
/// the table has only our columns, and no constraint but the key ties one row to another.
pub(crate) fn rows_are_disposable(design: &TableDesign, relation: &Relation) -> bool {
    let key = design.names(&design.key);
    let mut constraints = relation.indexes.iter().filter(|index| index.constrains);
    !relation.updates_are_observed
        && relation.columns.len() <= design.columns.len()
        && constraints.all(|index| index.enforces(&key) && index.columns.len() == key.len())
}
