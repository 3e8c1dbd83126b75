//! Gives a replica identity to a table that is published for logical replication.
//!
//! A replica identity is the set of columns by which a subscriber finds a row. Postgres refuses updates and deletes on
//! a published table that has none.

use std::fmt::Display;

use deltatap_core::Result;
use serde::Deserialize;

use crate::{
    catalog::{Relation, TABLE_AND_PARTITIONS},
    connect::Transaction,
};

/// The table or one of its partitions, whose updates or deletes are published.
#[derive(Deserialize)]
struct PublishedTable {
    /// The name as it is written in SQL.
    name: String,
    is_partition: bool,
    /// Whether its identity is all columns, or an index chosen for that.
    has_own_identity: bool,
    /// Whether its identity is its primary key, as by default.
    goes_by_key: bool,
    has_key: bool,
}

pub(crate) fn identify_by_all_columns(table: &impl Display) -> String {
    format!("ALTER TABLE {table} REPLICA IDENTITY FULL")
}

/// The statements that give an identity to the table, or to each partition, that is published and would have none.
pub(crate) async fn missing_identities(
    transaction: &Transaction,
    relation: &Relation,
    gets_primary_key: bool,
) -> Result<Vec<String>> {
    let published = format!(
        "SELECT json_agg(json_build_object(
            'name', p.oid::regclass::text, 'is_partition', p.oid <> c.oid, 'goes_by_key', p.relreplident = 'd',
            'has_own_identity', p.relreplident = 'f'
                OR EXISTS (SELECT FROM pg_index WHERE indrelid = p.oid AND indisreplident),
            'has_key', EXISTS (SELECT FROM pg_index WHERE indrelid = p.oid AND indisprimary AND indimmediate)))
         FROM pg_class c JOIN pg_class p ON p.oid = ANY({TABLE_AND_PARTITIONS}) AND p.relkind = 'r'
         WHERE c.oid = {}::oid AND (p.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(p.oid))) && ARRAY(
            SELECT listed.relid FROM pg_publication, pg_get_publication_tables(pubname::text) listed
            WHERE pubupdate OR pubdelete)",
        relation.oid
    );
    let published: Vec<PublishedTable> = transaction.fetch(&published).await?.unwrap_or_default();
    // The catalog may still list a key that is about to be dropped.
    let keeps_key = relation.indexes.iter().any(|index| index.primary);
    let is_identified = |leaf: &PublishedTable| {
        let has_key = gets_primary_key || (leaf.has_key && (keeps_key || leaf.is_partition));
        leaf.has_own_identity || (leaf.goes_by_key && has_key)
    };
    Ok(published.iter().filter(|leaf| !is_identified(leaf)).map(|leaf| identify_by_all_columns(&leaf.name)).collect())
}
