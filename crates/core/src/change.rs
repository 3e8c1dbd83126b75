//! Change rows: data columns followed by `_change_type`, `_commit_version` and `_commit_timestamp`.
//!
//! The three are always found by position, because a table may have data columns of the same names.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray, TimestampMicrosecondArray},
    datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit},
};
use futures::stream::BoxStream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Rows on their way from a source to a sink. They are never collected.
pub type Rows = BoxStream<'static, Result<RecordBatch>>;

pub const CHANGE_TYPE: &str = "_change_type";
pub const COMMIT_VERSION: &str = "_commit_version";
pub const COMMIT_TIMESTAMP: &str = "_commit_timestamp";
pub const CHANGE_COLUMNS: [&str; 3] = [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP];

/// The zone of every Arrow timestamp that stands for an instant.
pub const UTC: &str = "UTC";

/// What happened to a row. Retractions come first in the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum ChangeType {
    Delete,
    UpdatePreimage,
    UpdatePostimage,
    Insert,
}

impl ChangeType {
    /// Indexed by `change as usize`.
    pub const ALL: [Self; 4] = [Self::Delete, Self::UpdatePreimage, Self::UpdatePostimage, Self::Insert];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::UpdatePreimage => "update_preimage",
            Self::UpdatePostimage => "update_postimage",
            Self::Insert => "insert",
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        match text {
            "delete" => Ok(Self::Delete),
            "update_preimage" => Ok(Self::UpdatePreimage),
            "update_postimage" => Ok(Self::UpdatePostimage),
            "insert" => Ok(Self::Insert),
            _ => Err(Error::data(format!("a change file has the unknown {CHANGE_TYPE} {text:?}"))
                .help("ask the table's provider to repair the change feed")),
        }
    }

    /// Whether the row leaves the table, rather than entering it.
    pub fn retracts(self) -> bool {
        self <= Self::UpdatePreimage
    }
}

/// The schema of change rows with these data columns.
pub fn change_schema(data: &Schema) -> SchemaRef {
    let change_fields = [
        Field::new(CHANGE_TYPE, DataType::Utf8, false),
        Field::new(COMMIT_VERSION, DataType::Int64, false),
        // Some servers do not say when a snapshot's version was committed.
        Field::new(COMMIT_TIMESTAMP, DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())), true),
    ];
    let fields: Vec<FieldRef> = data.fields().iter().cloned().chain(change_fields.map(Arc::new)).collect();
    Arc::new(Schema::new(fields))
}

/// As [`change_schema`], for rows that leave deltatap, where no two columns may share a name.
pub fn with_change_columns(data: &Schema) -> Result<SchemaRef> {
    match CHANGE_COLUMNS
        .into_iter()
        .find(|name| data.fields().iter().any(|field| field.name().eq_ignore_ascii_case(name)))
    {
        Some(name) => Err(Error::config(format!("the table has a column `{name}`, and changes come with one too"))
            .help(format!("rename it with `select`: * EXCEPT ({name}), {name} AS source{name}"))),
        None => Ok(change_schema(data)),
    }
}

/// The data columns of a [`change_schema`].
pub fn data_schema(changes: &Schema) -> SchemaRef {
    Arc::new(Schema::new(&changes.fields()[..changes.fields().len() - CHANGE_COLUMNS.len()]))
}

/// Whether a column that is not nested has two or more rows, all with the same value. The change columns often do.
pub fn is_constant(column: &dyn Array) -> bool {
    let pairs = column.len().saturating_sub(1);
    pairs > 0 && !column.data_type().is_nested() && column.slice(0, pairs).to_data() == column.slice(1, pairs).to_data()
}

/// A batch of change rows, seen as its parts.
pub struct Changes<'a> {
    batch: &'a RecordBatch,
    width: usize,
}

impl<'a> Changes<'a> {
    pub fn of(batch: &'a RecordBatch) -> Self {
        Self { batch, width: batch.num_columns() - CHANGE_COLUMNS.len() }
    }

    pub fn data(&self) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.batch.num_rows()));
        let columns = self.batch.columns()[..self.width].to_vec();
        Ok(RecordBatch::try_new_with_options(data_schema(self.batch.schema_ref()), columns, &options)?)
    }

    pub fn type_names(&self) -> &'a StringArray {
        self.batch.column(self.width).as_string()
    }

    pub fn types(&self) -> Result<Vec<ChangeType>> {
        let names = self.type_names();
        let mut types = names.iter().map(|name| ChangeType::parse(name.unwrap_or_default()));
        if is_constant(names)
            && let Some(first) = types.next()
        {
            return Ok(vec![first?; names.len()]);
        }
        types.collect()
    }

    pub fn versions(&self) -> &'a Int64Array {
        self.batch.column(self.width + 1).as_primitive()
    }

    pub fn timestamps(&self) -> &'a TimestampMicrosecondArray {
        self.batch.column(self.width + 2).as_primitive()
    }
}
