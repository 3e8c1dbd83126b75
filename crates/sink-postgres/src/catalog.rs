//! What Postgres says about a table.

use deltatap_core::{Result, same_name};
use serde::Deserialize;

use crate::{connect::Transaction, names::TableName};

#[derive(Deserialize)]
pub(crate) struct Relation {
    pub(crate) oid: u32,
    /// As SQL.
    pub(crate) schema: String,
    pub(crate) is_table: bool,
    pub(crate) owned: bool,
    pub(crate) has_triggers: bool,
    /// Whether a trigger, foreign key, rule, partition or publication could tell an update from a delete and an insert.
    pub(crate) watched: bool,
    pub(crate) columns: Vec<Column>,
    pub(crate) indexes: Vec<Index>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) type_oid: u32,
    pub(crate) typmod: i32,
    pub(crate) type_name: String,
    pub(crate) not_null: bool,
    /// Not null, with no default.
    pub(crate) required: bool,
    pub(crate) generated: bool,
}

#[derive(Deserialize)]
pub(crate) struct Index {
    pub(crate) name: String,
    pub(crate) columns: Vec<String>,
    pub(crate) primary: bool,
    pub(crate) unique: bool,
    /// Whether it can refuse a row: it is unique, or an exclusion constraint.
    pub(crate) constrains: bool,
    /// Valid, over plain columns, and over all rows.
    pub(crate) complete: bool,
}

impl Relation {
    pub(crate) async fn read(transaction: &Transaction, table: &TableName) -> Result<Option<Self>> {
        transaction.fetch(&query(table)).await
    }

    /// Also keeps the answer true until the transaction ends, while letting others read and write rows.
    pub(crate) async fn lock(transaction: &Transaction, table: &TableName) -> Result<Option<Self>> {
        transaction.fetch(&format!("LOCK TABLE {table} IN ROW EXCLUSIVE MODE; {}", query(table))).await
    }

    /// The column called `name`, in any letter case if none has it exactly.
    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| same_name(&column.name, name)))
    }
}

impl Index {
    /// Whether no two rows can agree on all of `key`.
    pub(crate) fn enforces(&self, key: &[&str]) -> bool {
        self.unique && self.complete && self.columns.iter().all(|column| key.contains(&column.as_str()))
    }
}

fn query(table: &TableName) -> String {
    format!(
        "SELECT json_build_object(
            'oid', c.oid::bigint, 'is_table', c.relkind IN ('r', 'p'), 'owned', pg_has_role(c.relowner, 'USAGE'),
            'schema', c.relnamespace::regnamespace::text, 'has_triggers', c.relhastriggers,
            'watched', c.relhastriggers OR c.relhasrules OR c.relhassubclass OR c.relispartition
                OR EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) published
                           WHERE published.relid = c.oid),
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', attname, 'type_oid', atttypid::bigint, 'typmod', atttypmod,
                    'type_name', format_type(atttypid, atttypmod), 'generated', attgenerated <> '',
                    'not_null', attnotnull, 'required', attnotnull AND NOT atthasdef AND attidentity = ''
                        AND (SELECT typdefault IS NULL FROM pg_type WHERE oid = atttypid))
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'indexes', ARRAY(
                SELECT json_build_object(
                    'name', (SELECT relname FROM pg_class WHERE oid = indexrelid),
                    'primary', indisprimary, 'unique', indisunique, 'constrains', indisunique OR indisexclusion,
                    'complete', indisvalid AND indexprs IS NULL AND indpred IS NULL,
                    'columns', ARRAY(
                        SELECT attname FROM generate_series(0, indnkeyatts - 1) n
                        JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n] ORDER BY n))
                FROM pg_index WHERE indrelid = c.oid))
         FROM pg_class c WHERE c.oid = {}",
        table.regclass()
    )
}
