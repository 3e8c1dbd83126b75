//! Reads the statistics in a file's action.
//!
//! Invariant: each bound is widened to allow for every error that a writer is known to make. So skipping a file by its
//! bounds never loses a row.

use arrow::datatypes::DataType;
use deltatap_core::Literal;
use serde::Deserialize;
use serde_json::Value;

use crate::{DeletionVector, DeltaType, WriterZone, calendar, value};

/// How many microseconds a bound may be off, because statistics hold timestamps cut to milliseconds.
pub const TIMESTAMP_SLACK: i64 = 1000;
/// Until 1972 some zones were not whole minutes from UTC, and writers cut the seconds off such an offset.
pub const WHOLE_MINUTE_OFFSETS_SINCE: i64 = 2 * 366 * 86_400_000_000;
const MICROS_PER_MINUTE: i64 = 60_000_000;

/// The number of rows that the deletion vector does not mark, or `None` if the statistics do not say.
pub fn live_rows(statistics: Option<&str>, vector: Option<&DeletionVector>) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Count {
        num_records: u64,
    }
    let Count { num_records } = serde_json::from_str(statistics?).ok()?;
    num_records.checked_sub(vector.map_or(0, |vector| vector.cardinality))
}

/// A safe lower bound, from a column's entry in `minValues`.
pub fn lower_bound(json: &Value, data_type: &DeltaType) -> Option<Literal> {
    bound(json, data_type, -1).map(calendar::loosen_minimum)
}

/// A safe upper bound, from a column's entry in `maxValues`.
pub fn upper_bound(json: &Value, data_type: &DeltaType) -> Option<Literal> {
    bound(json, data_type, 1).map(calendar::loosen_maximum)
}

/// `outwards` is -1 for a lower bound and 1 for an upper one.
fn bound(json: &Value, data_type: &DeltaType, outwards: i8) -> Option<Literal> {
    Some(match data_type {
        DeltaType::Boolean => Literal::Bool(json.as_bool()?),
        DeltaType::Byte | DeltaType::Short | DeltaType::Integer | DeltaType::Long => Literal::Int(json.as_i64()?),
        DeltaType::Float | DeltaType::Double => Literal::Float(json.as_f64()?),
        // Some writers take decimals through floating point.
        DeltaType::Decimal { scale, .. } => {
            let unscaled = json.as_f64()? * 10f64.powi((*scale).into());
            Literal::Decimal((unscaled + f64::from(outwards) * (unscaled.abs() * 1e-12 + 1.0)) as i128)
        }
        DeltaType::String | DeltaType::Char(_) if outwards < 0 => Literal::Text(json.as_str()?.to_owned()),
        DeltaType::String => above_prefix(json.as_str()?),
        DeltaType::Char(_) => above_padded(json.as_str()?),
        DeltaType::Date => value::literal(&value::parse(json.as_str(), &DataType::Date32)?)?,
        DeltaType::Timestamp | DeltaType::TimestampNtz => {
            let text = json.as_str()?;
            let micros = value::parse_micros(text, WriterZone::default())?;
            let may_lack_seconds = micros < WHOLE_MINUTE_OFFSETS_SINCE && !text.ends_with('Z');
            let slack = if may_lack_seconds { MICROS_PER_MINUTE } else { TIMESTAMP_SLACK };
            Literal::Timestamp(micros + i64::from(outwards) * slack)
        }
        _ => return None,
    })
}

/// An upper bound for the padded values of a `CHAR` column whose stored text is at most `max`. A file may hold such a
/// value with or without its padding.
pub fn above_padded(max: &str) -> Literal {
    above_prefix(max.split(|character| character <= ' ').next().unwrap_or_default())
}

/// A text above every text that begins with `max`. A writer may cut a long maximum to a prefix, and may end it with a
/// character that it wrongly takes for the greatest.
fn above_prefix(max: &str) -> Literal {
    Literal::Text(format!("{}{1}{1}", max.trim_end_matches(['\u{7f}', '\u{fffd}']), char::MAX))
}
