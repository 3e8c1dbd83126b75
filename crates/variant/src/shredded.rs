//! Puts a shredded variant together again, as Parquet's "Variant Shredding" describes.
//!
//! Each level is a group of `value` and `typed_value`. A scalar or an array is in one of the two. An object may have
//! some fields in each. If both are null, the object above has no such field.

use arrow::{
    array::{Array, ArrayRef, AsArray, StructArray},
    datatypes::*,
    temporal_conversions::time64us_to_time,
};
use chrono::DateTime;

use crate::{
    decode::{Decoder, date},
    encode::decimal,
    error::{Result, malformed},
    value::{Scalar, Value},
};

pub(crate) const TYPED_VALUE: &str = "typed_value";

/// `None` if the group holds nothing in this row.
pub(crate) fn assemble<'a>(group: &'a StructArray, row: usize, decoder: &Decoder<'a>) -> Result<Option<Value<'a>>> {
    let present = |name| group.column_by_name(name).filter(|column| group.is_valid(row) && column.is_valid(row));
    let untyped = present("value").map(|column| decoder.decode(bytes(column, row)?)).transpose()?;
    let Some(typed) = present(TYPED_VALUE) else { return Ok(untyped) };
    let value = match (typed.data_type(), untyped) {
        (DataType::Struct(_), None) => object(typed.as_struct(), row, Vec::new(), decoder)?,
        (DataType::Struct(_), Some(Value::Object(others))) => object(typed.as_struct(), row, others, decoder)?,
        (_, Some(_)) => return Err(malformed("has two values in one place")),
        (DataType::List(_), None) => {
            let list = typed.as_list::<i32>();
            let items = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
            let item =
                |item| Ok(assemble(as_group(list.values())?, item, decoder)?.unwrap_or(Value::Scalar(Scalar::Null)));
            Value::Array(items.map(item).collect::<Result<_>>()?)
        }
        (_, None) => Value::Scalar(scalar(typed, row)?),
    };
    Ok(Some(value))
}

fn object<'a>(
    typed: &'a StructArray,
    row: usize,
    mut fields: Vec<(&'a str, Value<'a>)>,
    decoder: &Decoder<'a>,
) -> Result<Value<'a>> {
    for (field, column) in typed.fields().iter().zip(typed.columns()) {
        if let Some(value) = assemble(as_group(column)?, row, decoder)? {
            fields.push((field.name(), value));
        }
    }
    Ok(Value::object(fields))
}

fn as_group(column: &ArrayRef) -> Result<&StructArray> {
    column.as_struct_opt().ok_or_else(|| malformed("is not shredded into groups"))
}

pub(crate) fn bytes(column: &ArrayRef, row: usize) -> Result<&[u8]> {
    Ok(column.as_binary_opt::<i32>().ok_or_else(|| malformed("is not stored as bytes"))?.value(row))
}

fn scalar(column: &ArrayRef, row: usize) -> Result<Scalar<'_, '_>> {
    let out_of_range = || malformed("has a time that is out of range");
    Ok(match column.data_type() {
        DataType::Boolean => column.as_boolean().value(row).into(),
        DataType::Int8 => column.as_primitive::<Int8Type>().value(row).into(),
        DataType::Int16 => column.as_primitive::<Int16Type>().value(row).into(),
        DataType::Int32 => column.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => column.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float32 => column.as_primitive::<Float32Type>().value(row).into(),
        DataType::Float64 => column.as_primitive::<Float64Type>().value(row).into(),
        DataType::Decimal128(_, scale) => decimal(column.as_primitive::<Decimal128Type>().value(row), *scale as u8)?,
        DataType::Utf8 => column.as_string::<i32>().value(row).into(),
        DataType::Binary => Scalar::Binary(bytes(column, row)?),
        DataType::FixedSizeBinary(16) => {
            let bytes = column.as_fixed_size_binary().value(row);
            Scalar::Uuid(uuid::Uuid::from_slice(bytes).expect("it has 16 bytes"))
        }
        DataType::Date32 => date(column.as_primitive::<Date32Type>().value(row))?,
        DataType::Time64(TimeUnit::Microsecond) => {
            let micros = column.as_primitive::<Time64MicrosecondType>().value(row);
            Scalar::Time(time64us_to_time(micros).ok_or_else(out_of_range)?)
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let micros = column.as_primitive::<TimestampMicrosecondType>().value(row);
            let time = DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?;
            if zone.is_some() { Scalar::TimestampMicros(time) } else { Scalar::TimestampNtzMicros(time.naive_utc()) }
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            let time = DateTime::from_timestamp_nanos(column.as_primitive::<TimestampNanosecondType>().value(row));
            if zone.is_some() { Scalar::TimestampNanos(time) } else { Scalar::TimestampNtzNanos(time.naive_utc()) }
        }
        other => return Err(malformed(&format!("is shredded into {other}, which no variant holds"))),
    })
}
