//! A sink's options after they have been validated, apart from those that say how to connect.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::names::TableName;

pub(crate) const DEFAULT_PROGRESS_TABLE: &str = "_deltatap_progress";

pub(crate) struct TableSettings {
    pub(crate) table: TableName,
    pub(crate) progress_table: TableName,
    /// The columns of each index that the user asked for.
    pub(crate) index: Vec<Vec<String>>,
    pub(crate) column_case: ColumnCase,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ColumnCase {
    /// As in the source. Queries must quote a name that has capitals.
    #[default]
    Keep,
    /// In lower case, so that queries need no quotes.
    Lower,
}
