//! Tells a server which files it may leave out.
//!
//! Invariant: a hint is never stricter than the predicate. The server goes by the files' statistics, which are inexact,
//! so hints are loosened as the bounds in [`crate::prune`] are.

use chrono::{DateTime, NaiveDate, SecondsFormat};
use deltatap_core::{Comparison, Literal, Predicate};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::{
    DeltaType, calendar,
    statistics::{TIMESTAMP_SLACK, WHOLE_MINUTE_OFFSETS_SINCE},
};
use deltatap_sharing::{Predicate as Hint, ValueType};

/// A hint that every row matching `predicate` also matches, if there is a useful one.
pub(super) fn hint(predicate: &Predicate, schema: &TableSchema) -> Option<Hint> {
    let column = |name: &str| Some(Hint::Column(name.to_owned(), value_type(&schema.field(name)?.data_type)?));
    let some = |hints: Vec<Hint>| (!hints.is_empty()).then_some(hints);
    match predicate {
        Predicate::And(all) => some(all.iter().filter_map(|part| hint(part, schema)).collect()).map(Hint::And),
        Predicate::Or(any) => some(any.iter().map(|part| hint(part, schema)).collect::<Option<_>>()?).map(Hint::Or),
        Predicate::IsNull(name) => Some(Hint::IsNull(column(name)?.into())),
        Predicate::IsNotNull(_) => None,
        Predicate::Compare { column, value, .. } if !server_compares_alike(schema, column, value) => None,
        Predicate::Compare { column: name, comparison, value } => {
            let kind = value_type(&schema.field(name)?.data_type)?;
            let sides = |slack| Some(Box::new([column(name)?, Hint::Literal(text(value, slack)?, kind)]));
            let at_least = sides(-TIMESTAMP_SLACK)?;
            let at_most = sides(TIMESTAMP_SLACK)?;
            Some(match comparison {
                Comparison::Eq if kind == ValueType::Timestamp => {
                    Hint::And(vec![Hint::GreaterThanOrEqual(at_least), Hint::LessThanOrEqual(at_most)])
                }
                Comparison::Eq => Hint::Equal(at_least),
                Comparison::Lt => Hint::LessThan(at_most),
                Comparison::LtEq => Hint::LessThanOrEqual(at_most),
                Comparison::Gt => Hint::GreaterThan(at_least),
                Comparison::GtEq => Hint::GreaterThanOrEqual(at_least),
                Comparison::NotEq => return None,
            })
        }
    }
}

/// Whether a server is sure to compare a column with `value` as deltatap would. It may read partition values in its own
/// zone, and old dates in either calendar.
fn server_compares_alike(schema: &TableSchema, column: &str, value: &Literal) -> bool {
    let has_odd_offset = matches!(*value, Literal::Timestamp(micros) if micros < WHOLE_MINUTE_OFFSETS_SINCE);
    let is_zoned = schema.field(column).is_some_and(|field| schema.is_zoned_partition(field));
    !(calendar::is_ancient(value) || has_odd_offset || is_zoned)
}

/// Floats are left out, because a server may not allow for NaN.
fn value_type(data_type: &DeltaType) -> Option<ValueType> {
    match data_type {
        DeltaType::Boolean => Some(ValueType::Bool),
        DeltaType::Byte | DeltaType::Short | DeltaType::Integer => Some(ValueType::Int),
        DeltaType::Long => Some(ValueType::Long),
        DeltaType::String => Some(ValueType::String),
        DeltaType::Date => Some(ValueType::Date),
        DeltaType::Timestamp => Some(ValueType::Timestamp),
        _ => None,
    }
}

/// The value as a hint spells it. A timestamp is moved by `slack` microseconds.
fn text(value: &Literal, slack: i64) -> Option<String> {
    Some(match value {
        Literal::Bool(value) => value.to_string(),
        Literal::Int(value) => value.to_string(),
        // Statistics cut text at 32 characters.
        Literal::Text(value) if value.len() < 32 => value.clone(),
        Literal::Date(days) => NaiveDate::from_epoch_days(*days)?.to_string(),
        Literal::Timestamp(micros) => {
            DateTime::from_timestamp_micros(micros.checked_add(slack)?)?.to_rfc3339_opts(SecondsFormat::AutoSi, true)
        }
        _ => return None,
    })
}
