//! Finds a table's column in a file, or among the file's partition values.
//!
//! Every `field` here is one of a [`TableSchema`](crate::TableSchema), at any depth. Such a field has a physical name
//! or an id only if the table's files go by it.

use arrow::datatypes::Fields;
use deltatap_core::{find_field, same_name};
use deltatap_delta_log::{ColumnMapping, Field, PartitionValues};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// The key, in a field's metadata, of its name in files.
pub const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
pub(crate) const FIELD_ID: &str = "delta.columnMapping.id";

/// The name that `field` has in files, partition values and statistics.
pub fn physical_name(field: &Field) -> &str {
    field.physical_name(ColumnMapping::Name)
}

/// Where `field` is among a file's fields: by id if both have one, and otherwise by name in any letter case.
pub fn find_in_file(stored: &Fields, field: &Field) -> Option<usize> {
    let id_of = |index: usize| stored[index].metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i64>().ok();
    let id = field.id();
    let by_id = id.and_then(|id| (0..stored.len()).find(|&index| id_of(index) == Some(id)));
    by_id.or_else(|| find_field(stored, physical_name(field)).filter(|&index| id.is_none() || id_of(index).is_none()))
}

/// A file's partition value for `field`, as the log spells it. `Some(None)` is a null.
///
/// `None` means that this file is not partitioned by the column, even if the table is by now.
pub fn partition_text<'a>(values: Option<&'a PartitionValues>, field: &Field) -> Option<Option<&'a str>> {
    values?.iter().find(|(name, _)| same_name(name, physical_name(field))).map(|(_, value)| value.as_deref())
}
