//! Writes the JSON that a variant holds. A scalar in it looks the same as a column of that type would.

use arrow::{
    array::{Array, LargeBinaryArray, LargeBinaryBuilder},
    datatypes::TimeUnit,
    error::ArrowError,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use deltatap_core::{Error, Result};
use deltatap_variant::{Scalar, StoredVariants, Value, exact_number};

use crate::scalar::{self, float, quoted, write_json_string};

/// One JSON document for each row. A null row gets an empty one.
pub(crate) fn to_json(array: &dyn Array) -> Result<LargeBinaryArray> {
    let variants = StoredVariants::new(array).map_err(unreadable)?;
    let mut documents = LargeBinaryBuilder::new();
    let mut json = Vec::new();
    for row in 0..array.len() {
        json.clear();
        if let Some(value) = variants.get(row).map_err(unreadable)? {
            write_value(&value, &mut json);
        }
        documents.append_value(&json);
    }
    Ok(documents.finish())
}

fn unreadable(cause: ArrowError) -> Error {
    Error::data("cannot read a value")
        .caused_by(cause)
        .help("leave the column out of `select`, or ask the table's owner to repair the value")
}

fn write_value(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Scalar(value) => write_scalar(value, out),
        Value::Array(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_value(item, out);
            }
            out.push(b']');
        }
        Value::Object(fields) => {
            out.push(b'{');
            for (index, (name, value)) in fields.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_json_string(name, out);
                out.push(b':');
                write_value(value, out);
            }
            out.push(b'}');
        }
    }
}

fn write_scalar(value: &Scalar<'_, '_>, out: &mut Vec<u8>) {
    if let Some((digits, scale)) = exact_number(value) {
        return scalar::decimal(itoa::Buffer::new().format(digits), scale as i8, out);
    }
    match value {
        Scalar::BooleanTrue => out.extend_from_slice(b"true"),
        Scalar::BooleanFalse => out.extend_from_slice(b"false"),
        Scalar::Float(number) => float(*number, out),
        Scalar::Double(number) => float(*number, out),
        Scalar::String(text) => write_json_string(text, out),
        Scalar::ShortString(text) => write_json_string(text.as_str(), out),
        Scalar::Binary(bytes) => write_json_string(&BASE64_STANDARD.encode(bytes), out),
        Scalar::Uuid(uuid) => write_json_string(&uuid.to_string(), out),
        Scalar::Date(date) => quoted(out, |out| scalar::date(date.to_epoch_days().into(), out)),
        Scalar::Time(time) => write_json_string(&time.to_string(), out),
        Scalar::TimestampMicros(time) => write_time(*time, TimeUnit::Microsecond, "Z", out),
        Scalar::TimestampNanos(time) => write_time(*time, TimeUnit::Nanosecond, "Z", out),
        Scalar::TimestampNtzMicros(time) => write_time(time.and_utc(), TimeUnit::Microsecond, "", out),
        Scalar::TimestampNtzNanos(time) => write_time(time.and_utc(), TimeUnit::Nanosecond, "", out),
        // Only null is left: integers and decimals were written above, and a scalar is never an object or a list.
        _ => out.extend_from_slice(b"null"),
    }
}

fn write_time(time: DateTime<Utc>, unit: TimeUnit, zone: &str, out: &mut Vec<u8>) {
    let ticks = match unit {
        TimeUnit::Nanosecond => time.timestamp_nanos_opt().expect("it was stored in nanoseconds"),
        _ => time.timestamp_micros(),
    };
    quoted(out, |out| {
        scalar::timestamp(ticks, unit, out);
        out.extend_from_slice(zone.as_bytes());
    });
}
