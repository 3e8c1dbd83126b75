//! Creates tables and builds indexes, safely beside other deltatap processes that do the same.

use deltatap_core::Result;

use crate::{
    connect::Transaction,
    grants,
    names::{TableName, literal, quote},
};

/// The advisory lock held while creating, since `IF NOT EXISTS` fails in a race. It spells "deltatap".
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"deltatap");

pub(crate) async fn exists(transaction: &Transaction, table: &TableName) -> Result<bool> {
    transaction.holds(&format!("{} IS NOT NULL", table.regclass())).await
}

/// The statement that creates the table's schema, if that is missing.
pub(crate) async fn missing_schema(transaction: &Transaction, table: &TableName) -> Result<Option<String>> {
    let Some(schema) = &table.schema else { return Ok(None) };
    let exists = format!("EXISTS (SELECT FROM pg_namespace WHERE nspname = {})", literal(schema));
    Ok((!transaction.holds(&exists).await?).then(|| format!("CREATE SCHEMA {}", quote(schema))))
}

/// Creates a table and its schema, unless someone else just has.
pub(crate) async fn create(transaction: &Transaction, table: &TableName, statement: &str) -> Result<()> {
    lock_out_other_creators(transaction).await?;
    if let Some(create_schema) = missing_schema(transaction, table).await? {
        transaction.run(&create_schema).await?;
    }
    if exists(transaction, table).await? {
        return Ok(());
    }
    transaction.run(statement).await?;
    grants::withdraw(transaction, table, &grants::given_by_default(transaction, table).await?).await
}

/// Waits until no other deltatap process is creating a table or changing its grants.
async fn lock_out_other_creators(transaction: &Transaction) -> Result<()> {
    // Locking a catalog makes the session forget that it did not find the name a moment ago.
    transaction.run(&format!("SELECT pg_advisory_xact_lock({CREATION_LOCK}); SELECT FROM pg_namespace LIMIT 0")).await
}

/// Runs statements that build indexes, in a transaction that may have changed the table.
pub(crate) async fn build_indexes(transaction: &Transaction, indexes: &[String]) -> Result<()> {
    if indexes.is_empty() {
        return Ok(());
    }
    // An index cannot be built while deferred checks are pending. Later ones may wait for the commit.
    let statements = indexes.join("; ");
    transaction.run(&format!("SET CONSTRAINTS ALL IMMEDIATE; {statements}; SET CONSTRAINTS ALL DEFERRED")).await
}

/// Closes a progress table that is open to the API, through which anyone could move a stream's position.
pub(crate) async fn keep_private(transaction: &Transaction, table: &TableName) -> Result<()> {
    if grants::writers_of(transaction, table).await?.is_empty() {
        return Ok(());
    }
    lock_out_other_creators(transaction).await?;
    grants::withdraw(transaction, table, &grants::writers_of(transaction, table).await?).await
}
