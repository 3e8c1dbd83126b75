//! Dates and timestamps as `CAST` reads and writes them.

use std::ops::RangeInclusive;

use super::{Civil, DAY, HOUR, MINUTE, SECOND, date_of, timestamp_at, zones::Zone};
use crate::java::trim_all;

/// Takes a number with this many digits off the front of `text`.
pub(super) fn take_digits(text: &mut &str, lengths: RangeInclusive<usize>) -> Option<i64> {
    let length = text.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    *text = rest;
    lengths.contains(&length).then(|| digits.parse().ok())?
}

pub(super) fn take(text: &mut &str, prefix: char) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

/// Takes the digits after a point, and gives them as microseconds.
pub(super) fn take_fraction(text: &mut &str) -> i64 {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits.bytes().chain([b'0'; 6]).take(6).fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
}

/// Takes `2026`, `2026-1` or `2026-01-31`. Only the last may have anything after it.
fn take_date(text: &mut &str, year_digits: usize) -> Option<i64> {
    let is_negative = take(text, '-');
    if !is_negative {
        take(text, '+');
    }
    let year = take_digits(text, 4..=year_digits)?;
    let mut next_part = || if text.is_empty() { Some(1) } else { take(text, '-').then(|| take_digits(text, 1..=2))? };
    Civil { year: if is_negative { -year } else { year }, month: next_part()?, day: next_part()? }.days()
}

/// Whatever follows the date after a space or a `T` is ignored.
pub(crate) fn parse_date(text: &str) -> Option<i64> {
    let mut text = trim_all(text);
    let days = take_date(&mut text, 7)?;
    (text.is_empty() || text.starts_with([' ', 'T'])).then_some(days)
}

/// The time on the clock, and the zone if one is named. A time with no date is not taken, since Spark would put it on
/// the day when it runs.
fn parse_parts(text: &str) -> Option<(i64, Option<Zone>)> {
    let mut text = trim_all(text);
    let days = take_date(&mut text, 6)?;
    let mut micros = 0;
    let mut has_seconds = false;
    for (separators, unit, limit) in [(" T", HOUR, 24), (":", MINUTE, 60), (":", SECOND, 60)] {
        if text.is_empty() {
            break;
        }
        text = text.strip_prefix(|letter| separators.contains(letter))?;
        micros += take_digits(&mut text, 1..=2).filter(|number| *number < limit)? * unit;
        has_seconds = unit == SECOND;
    }
    if has_seconds && take(&mut text, '.') {
        micros += take_fraction(&mut text);
    }
    let zone = if text.is_empty() { None } else { Some(Zone::parse(text.trim())?) };
    Some((timestamp_at(days, micros).ok()?, zone))
}

pub(crate) fn parse_timestamp(text: &str) -> Option<i64> {
    let (local, zone) = parse_parts(text)?;
    zone.map_or(Some(local), |zone| zone.to_instant(local))
}

/// A `TIMESTAMP_NTZ`. A zone in the text is ignored.
pub(crate) fn parse_local(text: &str) -> Option<i64> {
    parse_parts(text).map(|(local, _)| local)
}

pub(crate) fn has_zone(text: &str) -> bool {
    parse_parts(text).is_some_and(|(_, zone)| zone.is_some())
}

pub(crate) fn date_text(days: i64) -> String {
    let Civil { year, month, day } = Civil::of(days);
    let sign = if year > 9999 {
        "+"
    } else if year < 0 {
        "-"
    } else {
        ""
    };
    format!("{sign}{:04}-{month:02}-{day:02}", year.abs())
}

pub(crate) fn timestamp_text(timestamp: i64) -> String {
    let time = timestamp.rem_euclid(DAY);
    let date = date_text(date_of(timestamp));
    format!(
        "{date} {:02}:{:02}:{:02}{}",
        time / HOUR,
        time % HOUR / MINUTE,
        time % MINUTE / SECOND,
        fraction_text(time)
    )
}

/// The part of a second, with its point and with no zero at its end. Empty for a whole second.
pub(super) fn fraction_text(micros: i64) -> String {
    format!(".{:06}", micros % SECOND).trim_end_matches('0').trim_end_matches('.').into()
}
