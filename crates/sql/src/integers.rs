//! Treats every type that is stored as an integer as an `i64`: whole numbers, dates, timestamps and intervals. So each
//! function on them is written once.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, PrimitiveArray},
    buffer::ScalarBuffer,
    datatypes::*,
};

use crate::types::Type;

/// Runs `$body` with `$T` as the Arrow type of `$data_type`.
macro_rules! with_integer_type {
    ($data_type:expr, $T:ident => $body:expr, else $otherwise:expr) => {
        with_integer_type!(@arms $data_type, $T, $body, $otherwise,
            DataType::Int8 => Int8Type,
            DataType::Int16 => Int16Type,
            DataType::Int32 => Int32Type,
            DataType::Int64 => Int64Type,
            DataType::Date32 => Date32Type,
            DataType::Timestamp(TimeUnit::Microsecond, _) => TimestampMicrosecondType,
            DataType::Duration(TimeUnit::Microsecond) => DurationMicrosecondType,
            DataType::Interval(IntervalUnit::YearMonth) => IntervalYearMonthType)
    };
    (@arms $data_type:expr, $T:ident, $body:expr, $otherwise:expr, $($pattern:pat => $type:ty),*) => {
        match $data_type {
            $($pattern => {
                type $T = $type;
                $body
            })*
            _ => $otherwise,
        }
    };
}

pub(crate) fn read_one(array: &dyn Array, row: usize) -> Option<i64> {
    with_integer_type!(array.data_type(), T => array.as_primitive::<T>().value(row).to_i64(), else None)
}

/// A null's number is arbitrary.
pub(crate) fn read(array: &dyn Array) -> ScalarBuffer<i64> {
    with_integer_type!(array.data_type(), T => widened(array.as_primitive::<T>()), else vec![0; array.len()].into())
}

fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &PrimitiveArray<T>) -> ScalarBuffer<i64> {
    if size_of::<T::Native>() == size_of::<i64>() {
        return array.values().inner().clone().into();
    }
    array.values().iter().map(|&number| number.into()).collect()
}

/// Numbers that are too large for `ty` wrap around, as in Java.
pub(crate) fn build(ty: &Type, numbers: Int64Array) -> ArrayRef {
    let data_type = ty.to_arrow();
    with_integer_type!(&data_type, T => {
        let narrowed = numbers.unary::<_, T>(|number| number as <T as ArrowPrimitiveType>::Native);
        Arc::new(narrowed.with_data_type(data_type))
    }, else unreachable!("{ty} is not stored as an integer"))
}
