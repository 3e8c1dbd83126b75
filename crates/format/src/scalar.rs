//! The text of single values: JSON strings, floats, decimals, dates and times. Columns and variants both use it.
//!
//! Dates are proleptic Gregorian and cover every value of their type.

use arrow::datatypes::TimeUnit;

use crate::bytes;

const SECONDS_PER_DAY: i64 = 86_400;

/// Appends `text` as a JSON string.
pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    if bytes::contains(text.as_bytes(), needs_escape) {
        for byte in text.bytes() {
            match byte {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                ..0x20 => {
                    out.extend_from_slice(b"\\u00");
                    out.extend_from_slice(&[b'0' + (byte >> 4), b"0123456789abcdef"[usize::from(byte & 15)]]);
                }
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
}

#[inline]
pub(crate) fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// JSON has no number for NaN or infinity, so those are written as strings.
pub(crate) fn float(value: impl zmij::Float + Into<f64>, out: &mut Vec<u8>) {
    match value.into() {
        wide if wide.is_finite() => out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes()),
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        _ => out.extend_from_slice(b"\"NaN\""),
    }
}

pub(crate) fn quoted(out: &mut Vec<u8>, inside: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    inside(out);
    out.push(b'"');
}

/// Writes `unscaled`, the text of an integer, with the point moved `scale` places to the left. For example, `-5` at
/// scale 2 gives `-0.05`.
pub(crate) fn decimal(unscaled: &str, scale: i8, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-').as_bytes();
    if unscaled.starts_with('-') {
        out.push(b'-');
    }
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend_from_slice(digits);
        if digits != b"0" {
            out.resize(out.len() + places, b'0');
        }
        return;
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

/// Writes the day that is `days` after 1970-01-01. A year outside 0 to 9999 has a sign, as ISO 8601 asks.
pub(crate) fn date(days: i64, out: &mut Vec<u8>) {
    const DAYS_PER_400_YEARS: i64 = 146_097;
    // Counting from 0000-03-01 puts each leap day at the end of its year.
    let days = days + 719_468;
    let in_era = days.rem_euclid(DAYS_PER_400_YEARS);
    let year_in_era = (in_era - in_era / 1460 + in_era / 36_524 - in_era / 146_096) / 365;
    let in_year = in_era - (365 * year_in_era + year_in_era / 4 - year_in_era / 100);
    let since_march = (5 * in_year + 2) / 153;
    let month = (since_march + 2) % 12 + 1;
    let year = days.div_euclid(DAYS_PER_400_YEARS) * 400 + year_in_era + i64::from(month <= 2);
    if !(0..=9999).contains(&year) {
        out.push(if year < 0 { b'-' } else { b'+' });
    }
    if year.abs() > 9999 {
        out.extend_from_slice(itoa::Buffer::new().format(year.abs()).as_bytes());
    } else {
        padded::<4>(year.abs(), out);
    }
    out.push(b'-');
    padded::<2>(month, out);
    out.push(b'-');
    padded::<2>(in_year - (153 * since_march + 2) / 5 + 1, out);
}

/// Writes a date and time with all the digits of its unit, so that a column's values sort as text.
pub(crate) fn timestamp(ticks: i64, unit: TimeUnit, out: &mut Vec<u8>) {
    match unit {
        TimeUnit::Second => to_the_second(ticks, out),
        TimeUnit::Millisecond => with_fraction::<3>(ticks, out),
        TimeUnit::Microsecond => with_fraction::<6>(ticks, out),
        TimeUnit::Nanosecond => with_fraction::<9>(ticks, out),
    }
}

fn with_fraction<const DIGITS: usize>(ticks: i64, out: &mut Vec<u8>) {
    let per_second = 10_i64.pow(DIGITS as u32);
    to_the_second(ticks.div_euclid(per_second), out);
    out.push(b'.');
    padded::<DIGITS>(ticks.rem_euclid(per_second), out);
}

fn to_the_second(seconds: i64, out: &mut Vec<u8>) {
    date(seconds.div_euclid(SECONDS_PER_DAY), out);
    let in_day = seconds.rem_euclid(SECONDS_PER_DAY);
    for (separator, number) in [(b'T', in_day / 3600), (b':', in_day / 60 % 60), (b':', in_day % 60)] {
        out.push(separator);
        padded::<2>(number, out);
    }
}

fn padded<const DIGITS: usize>(number: i64, out: &mut Vec<u8>) {
    let mut rest = number as u32;
    let mut digits = [0; DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    out.extend_from_slice(&digits);
}
