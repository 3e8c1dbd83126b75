//! Single values: as the log writes them, as Arrow holds them, and as predicates compare them.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BinaryArray, Date32Array, Decimal128Array, Int64Array, StringArray,
        TimestampMicrosecondArray, new_null_array,
    },
    compute::cast,
    datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType},
};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use deltatap_core::{Literal, strict_cast};

use crate::WriterZone;

/// A partition value as an array of one element, or `None` if it is not exactly a value of the type.
pub fn parse(text: Option<&str>, data_type: &DataType) -> Option<ArrayRef> {
    parse_in(WriterZone::default(), text, data_type)
}

/// As [`parse`], for a writer whose timestamps are in `writer_zone` unless they name one.
pub fn parse_in(writer_zone: WriterZone, text: Option<&str>, data_type: &DataType) -> Option<ArrayRef> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Some(new_null_array(data_type, 1)) };
    Some(match data_type {
        DataType::Binary => Arc::new(BinaryArray::from_vec(vec![text.as_bytes()])),
        DataType::Timestamp(_, zone) => {
            let micros = parse_micros(text, if zone.is_some() { writer_zone } else { WriterZone::default() })?;
            Arc::new(TimestampMicrosecondArray::from(vec![micros]).with_timezone_opt(zone.clone()))
        }
        DataType::Decimal128(precision, scale) => {
            let array = Decimal128Array::from(vec![parse_decimal(text, *scale)?]).with_data_type(data_type.clone());
            array.validate_decimal_precision(*precision).ok()?;
            Arc::new(array)
        }
        _ => strict_cast(&StringArray::from(vec![text]), data_type).ok()?,
    })
}

/// A time with no zone is in `zone`. A date, left from before a column was widened, is its midnight.
pub(crate) fn parse_micros(text: &str, zone: WriterZone) -> Option<i64> {
    let text = text.replacen(' ', "T", 1);
    if let Ok(instant) = text.parse::<DateTime<Utc>>() {
        return Some(instant.timestamp_micros());
    }
    let midnight = || text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN));
    let local = text.parse::<NaiveDateTime>().or_else(|_| midnight()).ok()?;
    Some(zone.to_utc(local)?.and_utc().timestamp_micros())
}

/// Arrow's own parser would round. Java writes small decimals with an exponent, as in `1E-8`.
fn parse_decimal(text: &str, scale: i8) -> Option<i128> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = i64::from(scale) + i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let factor = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift >= 0 { digits.checked_mul(factor) } else { (digits % factor == 0).then(|| digits / factor) }
}

/// An array's first element, if it is not null and predicates can compare it.
pub fn literal(array: &dyn Array) -> Option<Literal> {
    if array.is_null(0) {
        return None;
    }
    Some(match array.data_type() {
        DataType::Boolean => Literal::Bool(array.as_boolean().value(0)),
        DataType::Utf8 => Literal::Text(array.as_string::<i32>().value(0).to_owned()),
        DataType::Date32 => Literal::Date(array.as_primitive::<Date32Type>().value(0)),
        DataType::Timestamp(..) => Literal::Timestamp(array.as_primitive::<TimestampMicrosecondType>().value(0)),
        DataType::Decimal128(..) => Literal::Decimal(array.as_primitive::<Decimal128Type>().value(0)),
        other if other.is_integer() => {
            Literal::Int(cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0))
        }
        other if other.is_floating() => {
            Literal::Float(cast(array, &DataType::Float64).ok()?.as_primitive::<Float64Type>().value(0))
        }
        _ => return None,
    })
}

/// The reverse of [`literal`], for the types whose order is beyond doubt.
pub fn array(literal: Literal, data_type: &DataType) -> Option<ArrayRef> {
    Some(match literal {
        Literal::Int(number) => strict_cast(&Int64Array::from(vec![number]), data_type).ok()?,
        Literal::Decimal(unscaled) => Arc::new(Decimal128Array::from(vec![unscaled]).with_data_type(data_type.clone())),
        Literal::Text(text) => Arc::new(StringArray::from(vec![text])),
        Literal::Date(days) => Arc::new(Date32Array::from(vec![days])),
        Literal::Timestamp(micros) => {
            Arc::new(TimestampMicrosecondArray::from(vec![micros]).with_data_type(data_type.clone()))
        }
        Literal::Bool(_) | Literal::Float(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn partition_values_are_exact_or_refused() {
        let decimal = DataType::Decimal128(10, 8);
        let time = DataType::Timestamp(TimeUnit::Microsecond, None);
        let read = |text, data_type: &DataType| parse(Some(text), data_type).and_then(|array| literal(&array));
        assert_eq!(read("1E-8", &decimal), Some(Literal::Decimal(1)));
        assert_eq!(read("-0.50", &decimal), Some(Literal::Decimal(-50_000_000)));
        assert_eq!(read("-Infinity", &DataType::Float64), Some(Literal::Float(f64::NEG_INFINITY)));
        for text in ["1970-01-01 00:00:01.5", "1970-01-01T00:00:01.500000Z", "1970-01-01T01:00:01.5+01:00"] {
            assert_eq!(read(text, &time), Some(Literal::Timestamp(1_500_000)), "{text}");
        }
        for (text, data_type) in [("0.000000001", &decimal), ("100", &decimal), ("300", &DataType::Int8)] {
            assert!(parse(Some(text), data_type).is_none(), "{text}");
        }
    }
}
