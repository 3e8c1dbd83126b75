//! The key that deltatap itself gave a table, so that it can take it away when the user chooses another.

use deltatap_core::Result;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::{Index, Relation},
    connect::Transaction,
    ddl::Design,
    names::{TableName, quote},
};

/// Stored in the progress table. It is recorded before the key is built, which a failed load never does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnKey {
    table: u32,
    columns: Vec<String>,
    /// Those that would otherwise allow null.
    not_null: Vec<String>,
    primary: bool,
}

impl OwnKey {
    pub(crate) async fn read(
        transaction: &Transaction,
        progress: &TableName,
        table: &Relation,
    ) -> Result<Option<Self>> {
        let oid = table.oid;
        transaction.fetch(&format!("SELECT own_key FROM {progress} WHERE own_key ->> 'table' = '{oid}' LIMIT 1")).await
    }

    /// The key that `design` is going to build, if the table lacks one.
    pub(crate) fn planned(design: &Design, relation: &Relation, just_created: bool) -> Option<Self> {
        let key = design.names(&design.key);
        if key.is_empty() || relation.indexes.iter().any(|index| index.enforces(&key)) {
            return None;
        }
        let primary = design.has_primary_key(&relation.indexes);
        let was_nullable = |name: &&str| just_created || relation.column(name).is_none_or(|column| !column.not_null);
        let not_null = key.iter().copied().filter(|name| primary && was_nullable(name)).map(Into::into).collect();
        Some(Self { table: relation.oid, columns: key.into_iter().map(Into::into).collect(), not_null, primary })
    }

    pub(crate) fn suits(&self, design: &Design) -> bool {
        self.columns == design.names(&design.key) && !(self.primary && design.is_rollup)
    }

    /// The statements that remove what there is of the key. They change `relation` to match.
    pub(crate) fn removal(&self, table: &TableName, relation: &mut Relation) -> Vec<String> {
        let is_ours = |index: &Index| index.unique && (index.primary, &index.columns) == (self.primary, &self.columns);
        let index = relation.indexes.iter().position(is_ours).map(|at| relation.indexes.remove(at));
        let mut statements = Vec::from_iter(index.map(|index| match index.primary {
            true => format!("ALTER TABLE {table} DROP CONSTRAINT {}", quote(&index.name)),
            false => format!("DROP INDEX {}.{}", relation.schema, quote(&index.name)),
        }));
        for column in
            relation.columns.iter_mut().filter(|column| column.not_null && self.not_null.contains(&column.name))
        {
            (column.not_null, column.required) = (false, false);
            statements.push(format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", quote(&column.name)));
        }
        statements
    }
}
