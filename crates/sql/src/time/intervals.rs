//! Intervals as text.

use arrow::datatypes::IntervalMonthDayNano;

use super::{
    HOUR, MINUTE, SECOND,
    text::{fraction_text, take, take_digits, take_fraction},
};
use crate::{
    decimal::{Rounding, Wide},
    outcome::fit,
    types::{Type, Unit, unit_range},
};

/// The unit of Spark's types that a word belongs to, and its size in months or microseconds.
fn unit_named(word: &str) -> Option<(Unit, i64)> {
    let word = word.to_uppercase();
    match word.strip_suffix('S').unwrap_or(&word) {
        "WEEK" => Some((Unit::Day, 7 * Unit::Day.size())),
        "MILLISECOND" => Some((Unit::Second, 1000)),
        "MICROSECOND" => Some((Unit::Second, 1)),
        name => Unit::ALL.into_iter().find(|unit| unit.name() == name).map(|unit| (unit, unit.size())),
    }
}

pub(crate) fn is_unit(word: &str) -> bool {
    unit_named(word).is_some()
}

/// Reads `1 day -2 hours`. The type spans the units that are named.
pub(crate) fn parse_amounts(text: &str) -> Option<(Type, i64)> {
    let words: Vec<_> = text.split_whitespace().skip_while(|word| word.eq_ignore_ascii_case("interval")).collect();
    let mut units = Vec::new();
    let mut total = 0;
    for pair in words.chunks(2) {
        let (unit, size) = unit_named(pair.get(1)?)?;
        let amount = Wide::parse(pair[0]).filter(|it| !pair[0].contains(['e', 'E']) && it.scale <= 9)?;
        total += match size {
            SECOND => Wide { scale: amount.scale - 6, ..amount }.to_whole(toward_zero(amount)).ok()?,
            _ => pair[0].parse::<i64>().ok().map(i128::from)? * i128::from(size),
        };
        units.push(unit);
    }
    let ty = Type::interval(*units.iter().min()?, *units.iter().max()?)?;
    let total = fit(total, ty.bits()).ok()?;
    Some((ty, total))
}

fn toward_zero(number: Wide) -> Rounding {
    if number.digits.is_negative() { Rounding::Ceiling } else { Rounding::Floor }
}

fn units_of(ty: &Type) -> &'static [Unit] {
    match ty {
        Type::YearMonth(first, last) | Type::DayTime(first, last) => first.through(*last),
        _ => unreachable!("{ty} is not an interval"),
    }
}

/// What stands before a unit's number, unless it is the first.
fn separator(unit: Unit) -> char {
    match unit {
        Unit::Month => '-',
        Unit::Hour => ' ',
        _ => ':',
    }
}

/// Reads `-1 02:03:04.5` or `1-6`: one number for each unit of `ty`.
pub(crate) fn parse_fields(text: &str, ty: &Type) -> Option<i64> {
    let mut text = text.trim();
    let is_negative = take(&mut text, '-');
    if !is_negative {
        take(&mut text, '+');
    }
    let units = units_of(ty);
    let mut total = i128::from(take_digits(&mut text, 1..=18)?) * i128::from(units[0].size());
    for pair in units.windows(2) {
        let amount = take(&mut text, separator(pair[1])).then(|| take_digits(&mut text, 1..=2))?? * pair[1].size();
        total += i128::from((amount < pair[0].size()).then_some(amount)?);
    }
    if units.ends_with(&[Unit::Second]) && take(&mut text, '.') {
        (1..=9).contains(&text.len()).then_some(())?;
        total += i128::from(take_fraction(&mut text));
    }
    text.is_empty().then(|| fit(if is_negative { -total } else { total }, ty.bits()).ok())?
}

/// As [`parse_fields`], or the whole of what [`interval_text`] writes.
pub(crate) fn parse_interval(text: &str, ty: &Type) -> Option<i64> {
    let [before, fields, after] = text.split('\'').collect::<Vec<_>>()[..] else { return parse_fields(text, ty) };
    let units = units_of(ty);
    let after = after.split_whitespace().collect::<Vec<_>>().join(" ");
    after.eq_ignore_ascii_case(&unit_range(units[0], units[units.len() - 1])).then_some(())?;
    match before.to_uppercase().split_whitespace().collect::<Vec<_>>()[..] {
        ["INTERVAL"] | ["INTERVAL", "+"] => parse_fields(fields, ty),
        ["INTERVAL", "-"] => parse_fields(fields, ty)?.checked_neg(),
        _ => None,
    }
}

/// `INTERVAL '1 02:03' DAY TO MINUTE`
pub(crate) fn interval_text(amount: i64, ty: &Type) -> String {
    let units = units_of(ty);
    let mut rest = amount.unsigned_abs();
    let mut text = String::from(if amount < 0 { "-" } else { "" });
    for (index, unit) in units.iter().enumerate() {
        text.extend((index > 0).then(|| separator(*unit)));
        let width = if *unit > Unit::Day { 2 } else { 1 };
        text += &format!("{:0width$}", rest / unit.size() as u64);
        rest %= unit.size() as u64;
    }
    if units.ends_with(&[Unit::Second]) {
        text += &fraction_text(rest as i64);
    }
    format!("INTERVAL '{text}' {}", unit_range(units[0], units[units.len() - 1]))
}

/// `1 years 2 months 3.5 seconds`
pub(crate) fn calendar_text(span: IntervalMonthDayNano) -> String {
    let months = i64::from(span.months);
    let micros = span.nanoseconds / 1000;
    let amounts = [months / 12, months % 12, span.days.into(), micros / HOUR, micros % HOUR / MINUTE];
    let named = amounts.into_iter().zip(["years", "months", "days", "hours", "minutes"]);
    let mut parts: Vec<_> = named.filter(|(amount, _)| *amount != 0).map(|(it, unit)| format!("{it} {unit}")).collect();
    let rest = micros % MINUTE;
    if rest != 0 || parts.is_empty() {
        let sign = if rest < 0 { "-" } else { "" };
        parts.push(format!("{sign}{}{} seconds", rest.abs() / SECOND, fraction_text(rest.abs())));
    }
    parts.join(" ")
}
