//! Creates tables and builds indexes, safely beside other deltatap processes that do the same.

use deltatap_core::Result;

use crate::{
    connect::Transaction,
    grants,
    names::{TableName, literal, quote},
};

/// The advisory lock that is held while creating a table, because `IF NOT EXISTS` can fail in a race. The number spells
/// "deltatap".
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
    // The session has cached that the name does not exist. Locking a catalog makes it refresh that cache.
    transaction.run(&format!("SELECT pg_advisory_xact_lock({CREATION_LOCK}); SELECT FROM pg_namespace LIMIT 0")).await
}

/// Runs statements that build indexes, in a transaction that may have changed the table.
pub(crate) async fn build_indexes(transaction: &Transaction, indexes: &[String]) -> Result<()> {
    if indexes.is_empty() {
        return Ok(());
    }
    // Postgres cannot build an index while deferred constraint checks are pending, so those run now. Later checks may
    // wait for the commit.
    let statements = indexes.join("; ");
    transaction.run(&format!("SET CONSTRAINTS ALL IMMEDIATE; {statements}; SET CONSTRAINTS ALL DEFERRED")).await
}

/// Revokes the public API's access to a progress table. Anyone could otherwise move a stream's position.
pub(crate) async fn keep_private(transaction: &Transaction, table: &TableName) -> Result<()> {
    if grants::writers_of(transaction, table).await?.is_empty() {
        return Ok(());
    }
    lock_out_other_creators(transaction).await?;
    grants::withdraw(transaction, table, &grants::writers_of(transaction, table).await?).await
}
