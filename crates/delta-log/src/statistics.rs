//! Reads the statistics of a file's action.
//!
//! Invariant: a bound is loosened by every error that a writer is known to make.

use arrow::datatypes::DataType;
use deltatap_core::Literal;
use serde::Deserialize;
use serde_json::Value;

use crate::{Add, DeletionVector, DeltaType, value};

/// Statistics hold timestamps cut to milliseconds.
pub const TIMESTAMP_SLACK: i64 = 1000;

/// The rows outside the deletion vector, if the statistics say.
pub fn live_rows(statistics: Option<&str>, vector: Option<&DeletionVector>) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Count {
        num_records: u64,
    }
    let Count { num_records } = serde_json::from_str(statistics?).ok()?;
    num_records.checked_sub(vector.map_or(0, |vector| vector.cardinality))
}

impl Add {
    pub fn live_rows(&self) -> Option<u64> {
        live_rows(self.stats.as_deref(), self.deletion_vector.as_ref())
    }
}

/// From a column's entry in `minValues`.
pub fn lower_bound(json: &Value, data_type: &DeltaType) -> Option<Literal> {
    bound(json, data_type, -1)
}

/// From a column's entry in `maxValues`.
pub fn upper_bound(json: &Value, data_type: &DeltaType) -> Option<Literal> {
    bound(json, data_type, 1)
}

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
        DeltaType::String if outwards < 0 => Literal::Text(json.as_str()?.to_owned()),
        DeltaType::String => above_prefix(json.as_str()?),
        DeltaType::Date => value::literal(&value::parse(json.as_str(), &DataType::Date32)?)?,
        DeltaType::Timestamp | DeltaType::TimestampNtz => {
            Literal::Timestamp(value::parse_micros(json.as_str()?)? + i64::from(outwards) * TIMESTAMP_SLACK)
        }
        _ => return None,
    })
}

/// A logged maximum may be a prefix, perhaps ending in a character that its writer took for the greatest.
fn above_prefix(max: &str) -> Literal {
    Literal::Text(format!("{}{1}{1}", max.trim_end_matches(['\u{7f}', '\u{fffd}']), char::MAX))
}
