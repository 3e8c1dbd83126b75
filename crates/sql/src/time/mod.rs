//! Dates, timestamps and intervals as numbers, and the calendar that they are read in.
//!
//! A date is a number of days since 1970, and a timestamp a number of microseconds. The calendar is Gregorian for all
//! years, and the session's zone is UTC.

pub(crate) mod intervals;
pub(crate) mod pattern;
pub(crate) mod pattern_parser;
pub(crate) mod text;
pub(crate) mod zones;

use crate::outcome::{OVERFLOW, Otherwise, Outcome, fit};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The calendar repeats after 400 years, which have this many days.
const CYCLE_DAYS: i64 = 146_097;

/// A date as people write it. Spark's dates reach further than chrono's, so chrono is asked only about 400 years.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Civil {
    pub(crate) year: i64,
    pub(crate) month: i64,
    pub(crate) day: i64,
}

/// The day of the 400 years from 1970 that has the same place in the calendar's cycle.
pub(crate) fn in_cycle(days: i64) -> chrono::NaiveDate {
    chrono::NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).expect("400 years are in range")
}

impl Civil {
    pub(crate) fn of(days: i64) -> Self {
        use chrono::Datelike;
        let date = in_cycle(days);
        let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
        Self { year, month: date.month().into(), day: date.day().into() }
    }

    /// `None` if there is no such date.
    pub(crate) fn days(self) -> Option<i64> {
        let year = self.year.rem_euclid(400) as i32;
        let date = chrono::NaiveDate::from_ymd_opt(year, self.month.try_into().ok()?, self.day.try_into().ok()?)?;
        let days = self.year.div_euclid(400).checked_mul(CYCLE_DAYS)?.checked_add(date.to_epoch_days().into())?;
        fit(days, 32).ok()
    }

    pub(crate) fn days_in_month(self) -> i64 {
        let is_leap = self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0);
        match self.month {
            2 => 28 + i64::from(is_leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }
}

pub(crate) fn date_of(timestamp: i64) -> i64 {
    timestamp.div_euclid(DAY)
}

/// The timestamp that is `micros` after the start of a day.
pub(crate) fn timestamp_at(days: i64, micros: i64) -> Outcome<i64> {
    fit(i128::from(days) * i128::from(DAY) + i128::from(micros), 64)
}

/// From 0 for Monday.
pub(crate) fn weekday(days: i64) -> i64 {
    (days + 3).rem_euclid(7)
}

/// A day that the new month lacks becomes that month's last.
pub(crate) fn add_months(days: i64, months: i64) -> Outcome<i64> {
    let date = Civil::of(days);
    let month = (date.year * 12 + date.month - 1).checked_add(months).or_fail(OVERFLOW)?;
    let moved = Civil { year: month.div_euclid(12), month: month.rem_euclid(12) + 1, ..date };
    Civil { day: moved.day.min(moved.days_in_month()), ..moved }.days().or_fail(OVERFLOW)
}

pub(crate) fn add_months_to_timestamp(timestamp: i64, months: i64) -> Outcome<i64> {
    timestamp_at(add_months(date_of(timestamp), months)?, timestamp.rem_euclid(DAY))
}
