//! Partition values as text, and the `column=value` folders that hold their files.

use arrow::{
    array::{Array, RecordBatch},
    datatypes::{DataType, Schema},
    util::display::{ArrayFormatter, FormatOptions},
};
use deltatap_core::{Error, Result, find_column};

use crate::{FileSpec, Flavor, flavor::escape};

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// What most file systems allow.
const LONGEST_NAME: usize = 255;
/// A Delta table's folder names are cut to this length. The log has the whole value, and a key in an object store has
/// room for only a few long names.
const LONGEST_DELTA_NAME: usize = 100;

const TEXT: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
    .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partition {
    /// The text of each partition column's value. `None` is null.
    pub values: Vec<Option<String>>,
    /// Such as `day=2026-01-31/site=a%2Fb/`. Empty without partition columns.
    pub folder: String,
}

/// The indices of the columns in `partition_by`. It refuses a column that cannot name a folder.
pub fn partition_columns(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    use DataType::{Boolean, Date32, Decimal128, Timestamp, Utf8};
    let mut columns = Vec::new();
    for name in names {
        let column = find_column(schema, name).map_err(|error| error.at("partition_by"))?;
        let refuse = |message, help| Err(Error::config(message).help(help).at("partition_by"));
        let data_type = schema.field(column).data_type();
        if !data_type.is_integer() && !matches!(data_type, Utf8 | Boolean | Date32 | Timestamp(..) | Decimal128(..)) {
            let help = "partition by a string, integer, decimal, boolean, date or timestamp";
            return refuse(format!("the column `{name}` is a {data_type}, which cannot name a folder"), help);
        }
        if columns.contains(&column) {
            return refuse(format!("the column `{name}` is given twice"), "name it once");
        }
        columns.push(column);
    }
    Ok(columns)
}

impl Partition {
    /// The partition of one row.
    pub(crate) fn of(spec: &FileSpec, batch: &RecordBatch, row: usize) -> Result<Self> {
        let mut values = Vec::new();
        for &column in &spec.partition_by {
            let name = spec.schema.field(column).name();
            let value = text(batch.column(column), row, spec.flavor).map_err(|reason| unusable_value(name, reason))?;
            if folder_name(name, value.as_deref(), spec.flavor).len() > LONGEST_NAME {
                return Err(unusable_value(name, "is too long for a folder's name"));
            }
            values.push(value);
        }
        Ok(Self::with_values(spec, values))
    }

    /// The partition with exactly this text for each of the spec's partition columns.
    pub fn with_values(spec: &FileSpec, values: Vec<Option<String>>) -> Self {
        let names = spec.partition_by.iter().map(|&column| spec.schema.field(column).name());
        let folders = names.zip(&values).map(|(name, value)| folder_name(name, value.as_deref(), spec.flavor) + "/");
        Self { folder: folders.collect(), values }
    }
}

fn folder_name(column: &str, value: Option<&str>, flavor: Flavor) -> String {
    let value = value.map_or(NULL_FOLDER.into(), |value| escape(value, flavor));
    let mut name = format!("{}={value}", escape(column, flavor));
    if flavor == Flavor::Delta {
        name.truncate(LONGEST_DELTA_NAME);
    }
    // Azure drops a dot at the end of a folder's name.
    match name.strip_suffix('.') {
        Some(rest) => format!("{rest}%2E"),
        None => name,
    }
}

fn text(column: &dyn Array, row: usize, flavor: Flavor) -> Result<Option<String>, &'static str> {
    const OUT_OF_RANGE: &str = "is not between the years 0 and 9999";
    if column.is_null(row) {
        return Ok(None);
    }
    let text = ArrayFormatter::try_new(column, &TEXT).and_then(|values| values.value(row).try_to_string());
    match text.map_err(|_| OUT_OF_RANGE)? {
        text if column.data_type().is_temporal() && text.starts_with(['+', '-']) => Err(OUT_OF_RANGE),
        text if text.is_empty() && flavor == Flavor::Delta => Err("is the empty string, which Delta reads as null"),
        text if text == NULL_FOLDER => Err("is the name that stands for null"),
        text => Ok(Some(text)),
    }
}

fn unusable_value(column: &str, reason: &str) -> Error {
    Error::data(format!("a value of the partition column `{column}` {reason}")).help(format!(
        "replace such values in `select`, as with `nullif({column}, '')`, or partition by another column"
    ))
}
