//! The key that deltatap itself gave a table, so that it can take it away when the user chooses another.

use deltatap_core::Result;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::{Index, Relation},
    connect::Transaction,
    design::TableDesign,
    names::{TableName, quote},
};

/// Stored in the progress table, in a row whose `target` is the key's table. It is recorded before the key is built,
/// which a failed load never does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnKey {
    columns: Vec<String>,
    /// Those that would otherwise allow null.
    not_null: Vec<String>,
    primary: bool,
}

impl OwnKey {
    /// `None` if the table's key on these columns is not one that deltatap built, whatever was recorded.
    pub(crate) async fn read(
        transaction: &Transaction,
        progress: &TableName,
        table: &Relation,
    ) -> Result<Option<Self>> {
        let recorded = format!(
            "SELECT own_key FROM {progress} WHERE target = {}::oid AND json_typeof(own_key) = 'object'
             ORDER BY committed_at DESC NULLS FIRST LIMIT 1",
            table.oid
        );
        let is_users = |key: &Self| {
            let mut alike =
                table.indexes.iter().filter(|index| index.unique && index.columns == key.columns).peekable();
            alike.peek().is_some() && !alike.any(|index| key.is(index))
        };
        Ok(transaction.fetch(&recorded).await?.filter(|key| !is_users(key)))
    }

    fn is(&self, index: &Index) -> bool {
        index.unique && index.has_key_fill_factor && index.primary == self.primary && index.columns == self.columns
    }

    /// The key that `design` is going to build, if the table lacks one.
    pub(crate) fn planned(design: &TableDesign, relation: &Relation, just_created: bool) -> Option<Self> {
        if !design.lacks_key(&relation.indexes) {
            return None;
        }
        let key = design.names(&design.key);
        let primary = design.has_primary_key(&relation.indexes);
        let was_nullable = |name: &&str| just_created || relation.column(name).is_none_or(|column| !column.not_null);
        let not_null = key.iter().copied().filter(|name| primary && was_nullable(name)).map(Into::into).collect();
        Some(Self { columns: key.into_iter().map(Into::into).collect(), not_null, primary })
    }

    pub(crate) fn suits(&self, design: &TableDesign) -> bool {
        self.columns == design.names(&design.key) && !(self.primary && design.is_rollup)
    }

    /// The statements that remove what there is of the key. They change `relation` to match.
    pub(crate) fn removal(&self, table: &TableName, relation: &mut Relation) -> Vec<String> {
        let index = relation.indexes.iter().position(|index| self.is(index)).map(|at| relation.indexes.remove(at));
        let mut statements = Vec::from_iter(index.map(|index| match index.primary {
            true => format!("ALTER TABLE {table} DROP CONSTRAINT {}", quote(&index.name)),
            false => format!("DROP INDEX {}.{}", relation.schema, quote(&index.name)),
        }));
        let primary = relation.indexes.iter().find(|index| index.primary);
        let is_ours = |name| self.not_null.contains(name) && !primary.is_some_and(|key| key.columns.contains(name));
        let ours: Vec<bool> = relation.columns.iter().map(|column| column.not_null && is_ours(&column.name)).collect();
        for (column, _) in relation.columns.iter_mut().zip(ours).filter(|(_, is_ours)| *is_ours) {
            column.not_null = false;
            column.required = false;
            statements.push(format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", quote(&column.name)));
        }
        statements
    }
}
