//! Gives a column of a file the type that it has in the table, without changing a value.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array},
    compute::cast,
    datatypes::{DataType, Fields, Int64Type, TimeUnit, TimestampMicrosecondType},
    error::ArrowError,
};
use deltatap_core::{same_name, strict_cast};
use deltatap_delta_log::{DeltaType, Field};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::shape::physical;

type Result<T> = std::result::Result<T, ArrowError>;

/// Where `field` is among a file's fields: by id if both have one, and otherwise by name in any letter case.
pub(super) fn find_field(stored: &Fields, field: &Field) -> Option<usize> {
    let id_of = |index: usize| stored[index].metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i64>().ok();
    let (name, id) = (physical(field), field.id());
    let by_id = id.and_then(|id| (0..stored.len()).find(|&index| id_of(index) == Some(id)));
    by_id.or_else(|| {
        let exact = stored.iter().position(|stored| stored.name() == name);
        let by_name = exact.or_else(|| stored.iter().position(|stored| same_name(stored.name(), name)));
        by_name.filter(|&index| id.is_none() || id_of(index).is_none())
    })
}

/// `wanted` is the Arrow form of `delta`.
pub(super) fn conform(array: &ArrayRef, delta: &DeltaType, wanted: &DataType) -> Result<ArrayRef> {
    match (array.data_type(), delta, wanted) {
        (DataType::Null, ..) => Ok(new_null_array(wanted, array.len())),
        (DataType::Struct(stored), DeltaType::Struct(schema), DataType::Struct(fields)) => {
            let child = |(field, wanted): (&Field, &Arc<arrow::datatypes::Field>)| match find_field(stored, field) {
                Some(index) => conform(array.as_struct().column(index), &field.data_type, wanted.data_type()),
                None => Ok(new_null_array(wanted.data_type(), array.len())),
            };
            rebuild(array, fields, schema.fields.iter().zip(fields).map(child))
        }
        (DataType::Struct(stored), DeltaType::Variant, DataType::Struct(fields)) => {
            if stored.find("typed_value").is_some() {
                return Err(ArrowError::NotYetImplemented("the reader feature `variantShredding`".into()));
            }
            let child = |field: &Arc<arrow::datatypes::Field>| {
                let stored = array.as_struct().column_by_name(field.name()).ok_or_else(|| mismatch(array, delta))?;
                conform(stored, &DeltaType::Binary, &DataType::Binary)
            };
            rebuild(array, fields, fields.iter().map(child))
        }
        (DataType::List(_), DeltaType::Array { element, .. }, DataType::List(field)) => {
            let list = array.as_list::<i32>();
            let values = conform(list.values(), element, field.data_type())?;
            Ok(Arc::new(ListArray::try_new(field.clone(), list.offsets().clone(), values, list.nulls().cloned())?))
        }
        (DataType::Map(..), DeltaType::Map { key, value, .. }, DataType::Map(field, _)) => {
            let (map, DataType::Struct(pair)) = (array.as_map(), field.data_type()) else {
                return Err(mismatch(array, delta));
            };
            let keys = conform(map.keys(), key, pair[0].data_type())?;
            let values = conform(map.values(), value, pair[1].data_type())?;
            let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            Ok(Arc::new(MapArray::try_new(field.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)?))
        }
        // A view becomes a string only if its row is kept.
        (DataType::Utf8View, _, DataType::Utf8) => Ok(array.clone()),
        (DataType::Utf8View, ..) => conform(&cast(array, &DataType::Utf8)?, delta, wanted),
        (stored, ..) if stored == wanted => Ok(array.clone()),
        (DataType::Timestamp(..) | DataType::Date32, _, DataType::Timestamp(_, zone)) => to_micros(array, zone.clone()),
        (stored, ..) if is_exact(stored, wanted) => strict_cast(array, wanted),
        _ => Err(mismatch(array, delta)),
    }
}

fn rebuild(array: &ArrayRef, fields: &Fields, children: impl Iterator<Item = Result<ArrayRef>>) -> Result<ArrayRef> {
    let children = children.collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, array.nulls().cloned(), array.len())?))
}

/// Whether Arrow's cast either keeps every value or fails.
fn is_exact(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::{Binary, Decimal128, Decimal256, FixedSizeBinary, Float32, Float64, Int8, Int16, Int32, Utf8};
    match (stored, wanted) {
        (Int8 | Int16 | Int32 | Float32, Float64) | (Binary, Utf8) | (Utf8 | FixedSizeBinary(_), Binary) => true,
        (Decimal128(_, from) | Decimal256(_, from), Decimal128(_, to)) => from <= to,
        _ => stored.is_integer() && (wanted.is_integer() || matches!(wanted, Decimal128(..))),
    }
}

/// A file's own zone is ignored: the number is the same whether or not its writer called it UTC.
fn to_micros(array: &ArrayRef, zone: Option<Arc<str>>) -> Result<ArrayRef> {
    let numbers = cast(array, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    let inexact = || ArrowError::CastError("a time does not fit in microseconds".into());
    let scaled = |factor: i64| numbers.try_unary(|number| number.checked_mul(factor).ok_or_else(inexact));
    let micros = match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => numbers.reinterpret_cast::<TimestampMicrosecondType>(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            numbers.try_unary(|nanos| if nanos % 1000 == 0 { Ok(nanos / 1000) } else { Err(inexact()) })?
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => scaled(1000)?,
        DataType::Timestamp(TimeUnit::Second, _) => scaled(1_000_000)?,
        _ => scaled(86_400_000_000)?,
    };
    Ok(Arc::new(micros.with_timezone_opt(zone)))
}

fn mismatch(array: &ArrayRef, delta: &DeltaType) -> ArrowError {
    ArrowError::CastError(format!("a file holds {} where the table has {delta}", array.data_type()))
}
