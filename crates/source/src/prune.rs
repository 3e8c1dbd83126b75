//! Rules out files and row groups that cannot hold a matching row.
//!
//! Invariant: no matching row is ever ruled out. Bounds are loosened to allow for every error that a writer is known to
//! make, and a bound that is unknown rules out nothing.

use std::{cmp::Ordering, mem::discriminant};

use arrow::datatypes::{DataType, TimeUnit};
use deltatap_core::{Comparison, Literal, Predicate};
use deltatap_data_file::{TableSchema, partition_text, physical_name};
use deltatap_delta_log::{
    DeltaType, Field, calendar,
    statistics::{above_padded, lower_bound, upper_bound},
    value,
};
use parquet::file::statistics::Statistics;
use serde_json::Value;

use crate::log::DataFile;

/// What is known of one column in some rows.
#[derive(Debug, Default)]
pub(crate) struct ColumnBounds {
    pub min: Option<Literal>,
    pub max: Option<Literal>,
    pub no_nulls: bool,
    pub all_nulls: bool,
}

/// Whether some row may match. `bounds_of` gives the bounds of a column, by its name.
pub(crate) fn may_match(predicate: &Predicate, bounds_of: &dyn Fn(&str) -> ColumnBounds) -> bool {
    match predicate {
        Predicate::And(all) => all.iter().all(|predicate| may_match(predicate, bounds_of)),
        Predicate::Or(any) => any.iter().any(|predicate| may_match(predicate, bounds_of)),
        Predicate::IsNull(column) => !bounds_of(column).no_nulls,
        Predicate::IsNotNull(column) => !bounds_of(column).all_nulls,
        Predicate::Compare { column, comparison, value } => {
            use Ordering::{Equal, Greater, Less};
            let bounds = bounds_of(column);
            let order = |bound: Option<Literal>| {
                bound.filter(|bound| discriminant(bound) == discriminant(value))?.partial_cmp(value)
            };
            let ruled_out = matches!(
                (comparison, order(bounds.min), order(bounds.max)),
                (Comparison::Eq | Comparison::LtEq | Comparison::Lt, Some(Greater), _)
                    | (Comparison::Eq | Comparison::GtEq | Comparison::Gt, _, Some(Less))
                    | (Comparison::Lt, Some(Equal), _)
                    | (Comparison::Gt, _, Some(Equal))
                    | (Comparison::NotEq, Some(Equal), Some(Equal))
            );
            !(ruled_out || bounds.all_nulls)
        }
    }
}

pub(crate) fn file_may_match(file: &DataFile, schema: &TableSchema, predicate: Option<&Predicate>) -> bool {
    predicate.is_none_or(|predicate| {
        let stats = file.statistics();
        may_match(predicate, &|name| {
            schema.field(name).map(|field| of_file(file, &stats, schema, field)).unwrap_or_default()
        })
    })
}

/// The bounds of a column in a file, from its partition value or else from `stats`, the file's parsed statistics.
pub(crate) fn of_file(file: &DataFile, stats: &Value, schema: &TableSchema, field: &Field) -> ColumnBounds {
    if let Some(text) = partition_text(file.partition_values.as_ref(), field) {
        let Some(array) = schema.partition_value(field, text) else { return ColumnBounds::default() };
        let is_null = array.logical_null_count() > 0;
        let value = value::literal(&array);
        return ColumnBounds { min: value.clone(), max: value, no_nulls: !is_null, all_nulls: is_null }.for_floats();
    }
    let of = |kind: &str| &stats[kind][physical_name(field)];
    let nulls = of("nullCount").as_u64().filter(|_| !field.data_type.to_arrow().is_nested());
    ColumnBounds {
        min: lower_bound(of("minValues"), &field.data_type),
        max: upper_bound(of("maxValues"), &field.data_type),
        no_nulls: nulls == Some(0),
        all_nulls: nulls.is_some() && nulls == stats["numRecords"].as_u64(),
    }
    .for_floats()
}

/// The bounds of a column chunk that is `stored` in one type and `wanted` in another.
pub(crate) fn of_chunk(statistics: &Statistics, rows: u64, stored: &DataType, wanted: &DeltaType) -> ColumnBounds {
    let is_padded = matches!(wanted, DeltaType::Char(_));
    let wanted = &wanted.to_arrow();
    let nulls = statistics.null_count_opt();
    let bound = |bytes: Option<&[u8]>| {
        let bytes = bytes?;
        let number = match statistics {
            Statistics::Int32(_) => Some(i64::from(i32::from_le_bytes(bytes.try_into().ok()?))),
            Statistics::Int64(_) => Some(i64::from_le_bytes(bytes.try_into().ok()?)),
            _ => None,
        };
        Some(match (stored, wanted) {
            _ if stored.is_signed_integer() && wanted.is_signed_integer() => Literal::Int(number?),
            (DataType::Date32, DataType::Date32) => Literal::Date(number?.try_into().ok()?),
            (DataType::Timestamp(TimeUnit::Microsecond, _), DataType::Timestamp(..)) => Literal::Timestamp(number?),
            (DataType::Timestamp(TimeUnit::Millisecond, _), DataType::Timestamp(..)) => {
                Literal::Timestamp(number?.checked_mul(1000)?)
            }
            (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) if a == b => Literal::Decimal(number?.into()),
            (DataType::Float32, _) => Literal::Float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            (DataType::Float64, _) => Literal::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
            // The old statistics compared bytes as signed.
            (DataType::Utf8, _) if !statistics.is_min_max_deprecated() => {
                Literal::Text(str::from_utf8(bytes).ok()?.to_owned())
            }
            _ => return None,
        })
    };
    let min = bound(statistics.min_bytes_opt()).map(calendar::loosen_minimum);
    let max = bound(statistics.max_bytes_opt()).map(|max| match max {
        Literal::Text(text) if is_padded => above_padded(&text),
        other => calendar::loosen_maximum(other),
    });
    ColumnBounds { min, max, no_nulls: nulls == Some(0), all_nulls: nulls == Some(rows) }.for_floats()
}

impl ColumnBounds {
    /// Loosens the bounds of floats. The maximum is dropped, because statistics leave out NaN, which is greater than
    /// every number. The minimum is lowered, because it may have been printed as a 32-bit float, or be 0 for -0.
    fn for_floats(mut self) -> Self {
        self.max = self.max.filter(|max| !matches!(max, Literal::Float(_)));
        if let Some(Literal::Float(min)) = &mut self.min {
            *min -= min.abs() * 1e-6 + f64::from(f32::MIN_POSITIVE);
        }
        self
    }
}
