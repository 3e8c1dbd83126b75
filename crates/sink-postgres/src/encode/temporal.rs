//! Encodes dates, times and intervals. Postgres counts days and microseconds from 2000-01-01.

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array},
    datatypes::{DataType, Int32Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit},
};
use deltatap_core::{Error, Result, strict_cast};

use super::column::{EncodedColumn, Values};
use crate::error::misfit;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const DAYS_TO_2000: i64 = 10_957;
/// 4714-11-24 BC, the first day that Postgres has. Earlier values are refused here, because the server would read the
/// lowest integer as `-infinity`.
const FIRST_DAY: i64 = -2_451_545;

pub(super) fn date(array: &ArrayRef) -> Result<EncodedColumn> {
    let days = match array.data_type() {
        DataType::Date32 => ticks(array)?,
        _ => whole(&micros(array)?, MICROS_PER_DAY)?,
    };
    let days = days.try_unary::<_, Int32Type, _>(|days| {
        i32::try_from(days - DAYS_TO_2000).ok().filter(|&days| i64::from(days) >= FIRST_DAY).ok_or_else(out_of_range)
    })?;
    Ok(EncodedColumn::new(array, Values::FourBytes(days.values().clone())))
}

pub(super) fn timestamp(array: &ArrayRef, step: i64) -> Result<EncodedColumn> {
    let micros = in_steps(array, step)?.try_unary::<_, Int64Type, _>(|micros| {
        let micros = micros.checked_sub(DAYS_TO_2000 * MICROS_PER_DAY);
        micros.filter(|&micros| micros >= FIRST_DAY * MICROS_PER_DAY).ok_or_else(out_of_range)
    })?;
    Ok(EncodedColumn::new(array, Values::EightBytes(micros.values().clone())))
}

pub(super) fn time(array: &ArrayRef, step: i64) -> Result<EncodedColumn> {
    Ok(EncodedColumn::new(array, Values::EightBytes(in_steps(array, step)?.values().clone())))
}

pub(super) fn interval(array: &ArrayRef) -> Result<EncodedColumn> {
    let write = |micros: i64, days: i32, months: i32, out: &mut Vec<u8>| {
        out.extend_from_slice(&micros.to_be_bytes());
        out.extend_from_slice([days, months].map(i32::to_be_bytes).as_flattened());
        Ok(())
    };
    if let DataType::Duration(_) = array.data_type() {
        let micros = micros(array)?;
        return EncodedColumn::build(array, |row, out| write(micros.value(row), 0, 0, out));
    }
    let intervals = strict_cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    EncodedColumn::build(array, |row, out| {
        let interval = intervals.value(row);
        write(divide(interval.nanoseconds, 1000)?, interval.days, interval.months, out)
    })
}

/// The values in microseconds. It fails unless each is a multiple of `step`.
fn in_steps(array: &ArrayRef, step: i64) -> Result<Int64Array> {
    let micros = micros(array)?;
    if step > 1 {
        whole(&micros, step)?;
    }
    Ok(micros)
}

fn micros(array: &ArrayRef) -> Result<Int64Array> {
    let ticks = ticks(array)?;
    let factor = match array.data_type() {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            match unit {
                TimeUnit::Second => 1_000_000,
                TimeUnit::Millisecond => 1000,
                TimeUnit::Microsecond => return Ok(ticks),
                TimeUnit::Nanosecond => return whole(&ticks, 1000),
            }
        }
        DataType::Date64 => 1000,
        _ => MICROS_PER_DAY,
    };
    ticks.try_unary(|ticks| ticks.checked_mul(factor).ok_or_else(out_of_range))
}

fn ticks(array: &ArrayRef) -> Result<Int64Array> {
    match array.data_type() {
        DataType::Time32(_) => ticks(&strict_cast(array, &DataType::Int32)?),
        _ => Ok(strict_cast(array, &DataType::Int64)?.as_primitive().clone()),
    }
}

fn whole(ticks: &Int64Array, unit: i64) -> Result<Int64Array> {
    ticks.try_unary(|ticks| divide(ticks, unit))
}

fn divide(ticks: i64, unit: i64) -> Result<i64> {
    if ticks % unit == 0 { Ok(ticks / unit) } else { Err(misfit("is more precise than the column")) }
}

fn out_of_range() -> Error {
    misfit("is outside the range that Postgres has")
}
