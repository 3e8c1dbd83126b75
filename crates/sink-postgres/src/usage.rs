//! How a stream uses its table: which columns it fills, which it once filled, and how it left the table.
//!
//! All of this is stored as JSON in the progress table's `column_types`. Adding a column for it would not do, because
//! the user may not be allowed to alter that table.

use std::collections::BTreeSet;

use deltatap_core::Result;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::Relation,
    connect::Transaction,
    footprint::{CountedFiles, Footprint, RowCount},
    names::TableName,
    types::ColumnTypes,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredUsage")]
pub(crate) struct TableUsage {
    /// The columns that the stream fills.
    pub(crate) types: ColumnTypes,
    /// Columns that a stream once filled and this one does not. The next reload empties them, and after that deltatap
    /// leaves them alone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) retired: BTreeSet<String>,
    /// Only a mirror or a rollup has one. The user is free to remove rows from other tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) footprint: Option<Footprint>,
}

/// Each format in which a usage has been stored.
#[derive(Deserialize)]
#[serde(untagged)]
enum StoredUsage {
    Whole {
        types: ColumnTypes,
        #[serde(default)]
        retired: BTreeSet<String>,
        footprint: Option<Footprint>,
    },
    /// The first format.
    OnlyTypes(ColumnTypes),
}

impl From<StoredUsage> for TableUsage {
    fn from(stored: StoredUsage) -> Self {
        match stored {
            StoredUsage::Whole { types, retired, footprint } => Self { types, retired, footprint },
            StoredUsage::OnlyTypes(types) => Self { types, ..Self::default() },
        }
    }
}

impl TableUsage {
    /// The columns that may hold values which a stream wrote.
    pub(crate) fn ever_filled(&self) -> impl Iterator<Item = &String> {
        self.types.keys().chain(&self.retired)
    }

    /// Describes what someone else has taken from a mirror's or a rollup's table, if anything.
    pub(crate) async fn find_damage(
        &self,
        transaction: &Transaction,
        table: &TableName,
        relation: &Relation,
        has_rows: bool,
        counted_files: &CountedFiles,
    ) -> Result<Option<String>> {
        if let Some(name) = self.types.keys().find(|name| relation.column(name).is_none()) {
            return Ok(Some(format!("the column `{name}` of {} was dropped or renamed", table.plain())));
        }
        let Some(footprint) = &self.footprint else { return Ok(None) };
        match footprint.lost_values(table, relation) {
            None => footprint.lost_rows(transaction, table, relation, has_rows, counted_files).await,
            damage => Ok(damage),
        }
    }

    pub(crate) fn add_commit(&mut self, rows: RowCount, files: Vec<u32>) {
        if let RowCount::Replaced(_) = rows {
            self.retired.clear();
        }
        if let Some(footprint) = &mut self.footprint {
            footprint.add_commit(rows, files);
        }
    }
}
