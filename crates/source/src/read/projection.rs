//! What one scan takes from each of a table's files.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltatap_core::{Error, Result, Scan, Version, change::change_schema, column::check_readable};
use deltatap_data_file::TableSchema;

use super::{budgets, invalid_text::InvalidText};

pub(crate) struct Projection {
    /// The table's name in messages.
    pub table: Arc<str>,
    pub table_schema: Arc<TableSchema>,
    pub scan: Scan,
    /// How many of the scan's columns must be read exactly. The rest are read only to compare rows, and are null in a
    /// file where they cannot be converted.
    pub(super) exact: usize,
    /// How many parts are read at once.
    pub parts_at_once: usize,
    /// The schema of the change rows.
    pub schema: SchemaRef,
    pub(super) invalid_text: InvalidText,
}

impl Projection {
    pub(crate) fn new(table: Arc<str>, table_schema: Arc<TableSchema>, scan: Scan) -> Result<Self> {
        let exact = scan.columns.len();
        Self::with_exact(table, table_schema, scan, exact)
    }

    pub(super) fn with_exact(
        table: Arc<str>,
        table_schema: Arc<TableSchema>,
        scan: Scan,
        exact: usize,
    ) -> Result<Self> {
        scan.columns[..exact].iter().try_for_each(|&index| check_readable(table_schema.arrow.field(index)))?;
        let schema = change_schema(&table_schema.arrow.project(&scan.columns)?);
        Ok(Self { table, table_schema, exact, scan, parts_at_once: 1, schema, invalid_text: InvalidText::default() })
    }

    /// The same table, with another scan.
    pub(crate) fn with(&self, scan: Scan) -> Result<Self> {
        Self::new(self.table.clone(), self.table_schema.clone(), scan)
    }

    /// How many rows the scan will give, from each file's count. `None` if one is unknown or the scan has a predicate.
    pub(crate) fn row_count(&self, counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
        self.scan.predicate.is_none().then(|| counts.sum())?
    }

    pub(super) fn group_bytes(&self) -> u64 {
        budgets::group_bytes(self.parts_at_once, self.scan.limit.is_some())
    }

    /// Puts the table and the version in front of an error's message.
    pub(super) fn blame(&self, version: Version, error: Error) -> Error {
        error.about(format_args!("{}, version {version}", self.table))
    }
}
