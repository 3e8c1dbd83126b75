//! Dates and times in Spark's legacy calendar.
//!
//! Parquet counts days in the Gregorian calendar, for all time. Spark 2 counted in the Julian one before 15 October
//! 1582, and later versions still do when told to, as Databricks is by default. Such a file stores 0001-01-01 as the
//! number that others read as 0000-12-30. Its timestamps before 1900 also ignore the local mean time of their zone.
//! Reading them right, which Spark calls *rebasing*, keeps the date and time that the writer showed.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray},
    compute::min,
    datatypes::{
        ArrowPrimitiveType, DataType, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    },
    error::ArrowError,
};
use chrono::DateTime;
use deltatap_core::{Literal, nested::map_children};
use parquet::{
    basic::Type as PhysicalType,
    file::metadata::FileMetaData,
    schema::types::{ColumnDescPtr, SchemaDescriptor},
};

use crate::WriterZone;

/// The calendars agree on dates from 1582-10-15 on, and on times from 1900-01-01 in UTC on.
const FIRST_MODERN_DAY: i32 = -141_427;
const FIRST_MODERN_MICROS: i64 = -2_208_988_800_000_000;
const MICROS_PER_DAY: i64 = 86_400_000_000;

const VERSION_KEY: &str = "org.apache.spark.version";
const ZONE_KEY: &str = "org.apache.spark.timeZone";

/// Whether this is a date or a time that the two calendars store differently.
pub fn is_ancient(value: &Literal) -> bool {
    match *value {
        Literal::Date(days) => days < FIRST_MODERN_DAY,
        Literal::Timestamp(micros) => micros < FIRST_MODERN_MICROS,
        _ => false,
    }
}

/// Lowers an ancient minimum so that it holds in either calendar.
pub fn loosen_minimum(bound: Literal) -> Literal {
    match bound {
        Literal::Date(_) if is_ancient(&bound) => Literal::Date(i32::MIN),
        Literal::Timestamp(_) if is_ancient(&bound) => Literal::Timestamp(i64::MIN),
        modern => modern,
    }
}

/// Raises an ancient maximum so that it holds in either calendar.
pub fn loosen_maximum(bound: Literal) -> Literal {
    match bound {
        Literal::Date(_) if is_ancient(&bound) => Literal::Date(FIRST_MODERN_DAY),
        // A zone's offset may have changed by a whole day since.
        Literal::Timestamp(_) if is_ancient(&bound) => Literal::Timestamp(FIRST_MODERN_MICROS + 2 * MICROS_PER_DAY),
        modern => modern,
    }
}

/// Which of a file's values are in the legacy calendar.
#[derive(Debug, Clone)]
pub struct Calendar {
    /// Dates, and timestamps that are stored as numbers.
    legacy_dates: bool,
    legacy_int96: bool,
    is_from_spark: bool,
    /// The name of the writer's zone, if the file gives it.
    zone_name: Option<String>,
    default_zone: WriterZone,
    schema: Arc<SchemaDescriptor>,
}

impl Calendar {
    /// `default_zone` is used if the file does not name its writer's zone, as those of old Spark versions do not.
    pub fn of(footer: &FileMetaData, default_zone: WriterZone) -> Self {
        let entry = |key: &str| footer.key_value_metadata()?.iter().find(|entry| entry.key == key);
        let value = |key: &str| entry(key)?.value.as_deref();
        let version = value(VERSION_KEY).and_then(major_and_minor);
        let is_legacy = |key, until| entry(key).is_some() || version.is_some_and(|version| version < until);
        Self {
            legacy_dates: is_legacy("org.apache.spark.legacyDateTime", (3, 0)),
            legacy_int96: is_legacy("org.apache.spark.legacyINT96", (3, 1)),
            is_from_spark: entry(VERSION_KEY).is_some(),
            zone_name: value(ZONE_KEY).map(str::to_owned),
            default_zone,
            schema: footer.schema_descr_ptr(),
        }
    }

    pub fn is_from_spark(&self) -> bool {
        self.is_from_spark
    }

    /// Whether a date or a timestamp in this leaf column would be in the legacy calendar.
    pub fn is_legacy(&self, leaf: &ColumnDescPtr) -> bool {
        if leaf.physical_type() == PhysicalType::INT96 { self.legacy_int96 } else { self.legacy_dates }
    }

    /// Converts the legacy dates and times in `array` to the Gregorian calendar. `array` must be the whole of the
    /// file's top-level field number `root`, with the types that [`arrow_footer`](crate::arrow_footer) gives it.
    pub fn rebase(&self, root: usize, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        if !self.legacy_dates && !self.legacy_int96 {
            return Ok(array.clone());
        }
        // A field's leaves are next to each other, in the order of the fields. So its first is found by bisection.
        let mut first_leaf = 0;
        let mut end = self.schema.num_columns();
        while first_leaf < end {
            let middle = first_leaf.midpoint(end);
            if self.schema.get_column_root_idx(middle) < root { first_leaf = middle + 1 } else { end = middle }
        }
        self.rebase_leaves(array, &mut self.schema.columns()[first_leaf..].iter())
    }

    fn rebase_leaves(
        &self,
        array: &ArrayRef,
        leaves: &mut std::slice::Iter<'_, ColumnDescPtr>,
    ) -> Result<ArrayRef, ArrowError> {
        if array.data_type().is_nested() {
            return map_children(array, &mut |child| self.rebase_leaves(child, leaves));
        }
        let Some(leaf) = leaves.next().filter(|leaf| self.is_legacy(leaf)) else { return Ok(array.clone()) };
        match array.data_type() {
            DataType::Date32 => rebase_dates(array),
            // A `timestamp_ntz` is newer than the change of calendar, and is never in the legacy one.
            DataType::Timestamp(_, None) if leaf.physical_type() != PhysicalType::INT96 => Ok(array.clone()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => self.rebase_times::<TimestampMicrosecondType>(array, 1),
            DataType::Timestamp(TimeUnit::Millisecond, _) => self.rebase_times::<TimestampMillisecondType>(array, 1000),
            _ => Ok(array.clone()),
        }
    }

    fn rebase_times<T>(&self, array: &ArrayRef, micros_per_tick: i64) -> Result<ArrayRef, ArrowError>
    where
        T: ArrowPrimitiveType<Native = i64>,
    {
        let times = array.as_primitive::<T>();
        let first_modern = FIRST_MODERN_MICROS / micros_per_tick;
        if min(times).is_none_or(|least| least >= first_modern) {
            return Ok(array.clone());
        }
        let zone = self.zone_name.as_deref().map_or(Ok(self.default_zone), WriterZone::parse);
        let zone = zone.map_err(|unknown| ArrowError::CastError(format!("the file's zone {unknown}")))?;
        let standard_offset = i64::from(zone.standard_offset()) * 1_000_000;
        let rebase = |ticks: i64| {
            if ticks >= first_modern {
                return Some(ticks);
            }
            // Before 1900, Java's old calendar gives every zone its modern offset.
            let local = ticks.checked_mul(micros_per_tick)?.checked_add(standard_offset)?;
            let day = gregorian_day(local.div_euclid(MICROS_PER_DAY));
            let local = day.checked_mul(MICROS_PER_DAY)?.checked_add(local.rem_euclid(MICROS_PER_DAY))?;
            let utc = zone.to_utc(DateTime::from_timestamp_micros(local)?.naive_utc())?;
            Some(utc.and_utc().timestamp_micros() / micros_per_tick)
        };
        let rebased = times.try_unary::<_, T, _>(|ticks| rebase(ticks).ok_or_else(out_of_range))?;
        Ok(Arc::new(rebased.with_data_type(array.data_type().clone())))
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

fn rebase_dates(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let dates = array.as_primitive::<Date32Type>();
    if min(dates).is_none_or(|least| least >= FIRST_MODERN_DAY) {
        return Ok(array.clone());
    }
    let rebase = |days: i32| i32::try_from(gregorian_day(days.into())).map_err(|_| out_of_range());
    Ok(Arc::new(dates.try_unary::<_, Date32Type, _>(rebase)?))
}

/// The Gregorian day with the same year, month and day of the month as a day of the legacy calendar. Both are counted
/// from 1970. A 29 February that only the Julian calendar has becomes 1 March.
fn gregorian_day(day: i64) -> i64 {
    /// 1 March of the Julian year 0. Counting from March puts each leap day at the end of its year.
    const FIRST_OF_MARCH: i64 = -719_470;
    const DAYS_PER_CENTURY: i64 = 36_525;
    if day >= FIRST_MODERN_DAY.into() {
        return day;
    }
    // The calendars are two days apart in the first century. Three centuries in four then end with a leap day that the
    // Gregorian calendar lacks.
    let centuries = (day - FIRST_OF_MARCH).div_euclid(DAYS_PER_CENTURY);
    day + 2 - (centuries - centuries.div_euclid(4))
}

fn out_of_range() -> ArrowError {
    ArrowError::CastError("a time in Spark's legacy calendar is out of range".into())
}
