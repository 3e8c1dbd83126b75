//! Adds to dates and times, subtracts them, and moves them between zones.

use deltatap_core::{Error, Result};

use super::{
    Call, Function, apply,
    arithmetic::{Operator, on_integers},
    date_fields::UNKNOWN_ZONE,
    function,
};
use crate::{
    coercion::{implicitly, mismatch, to_number, unify},
    datum::{Datum, boolean_literal, text_literal},
    decimal::{Decimal, Rounding, Wide},
    expr::Expr,
    outcome::{DIVISION_BY_ZERO, OVERFLOW, Otherwise, Outcome, failed, fit, require},
    rows::{function, per_row},
    time::{Civil, DAY, HOUR, MINUTE, SECOND, add_months, add_months_to_timestamp, date_of, zones::Zone},
    types::{Type, Unit},
};

pub(super) const FUNCTIONS: &[Function] = &[
    function("date_add, dateadd", "date, count", |call| add_days(call, 1)),
    function("date_sub", "date, count", |call| add_days(call, -1)),
    function("datediff, date_diff", "date, date", |call| {
        function!(call, |end: Date, start: Date| -> Int { end - start })
    }),
    function("add_months", "date, count", |call| {
        function!(call, |days: Date, months: Int| -> Date { add_months(days, months)? })
    }),
    function("months_between", "timestamp, timestamp, [condition]", |call| {
        function!(call.or(2, boolean_literal(true)), |end: Timestamp, start: Timestamp, rounds: Boolean| -> Double {
            let months = months_between(end, start);
            if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
        })
    }),
    function("timestampadd", "unit_name, count, timestamp", timestamp_add),
    function("timestampdiff", "unit_name, timestamp, timestamp", timestamp_diff),
    function("from_utc_timestamp", "timestamp, zone", |call| shift(call, Zone::to_local)),
    function("to_utc_timestamp", "timestamp, zone", |call| shift(call, Zone::to_instant)),
    function("convert_timezone", "[zone], zone, timestamp", |call| {
        let call = if call.len() == 2 {
            call.with([&[text_literal("Z")], &call[..]].concat())
        } else {
            call.with(call.to_vec())
        };
        let args = call.cast_to(&[Type::String, Type::String, Type::TimestampNtz])?;
        per_row!(Type::TimestampNtz, args, |from: Text, to: Text, local: Timestamp| -> Timestamp {
            let (from, to) = Zone::parse(from).zip(Zone::parse(to)).or_fail(UNKNOWN_ZONE)?;
            from.to_instant(local).and_then(|instant| to.to_local(instant)).or_fail(OVERFLOW)?
        })
    }),
];

fn add_days(call: &Call<'_>, sign: i64) -> Result<Expr> {
    call.expect(1, "an int", |ty| matches!(ty, Type::Byte | Type::Short | Type::Int | Type::String))?;
    function!(call, |date: Date, days: Int| -> Date { date + sign * days })
}

/// Whole months if both are on the same day of the month, or both on the last. Otherwise a month has 31 days.
fn months_between(end: i64, start: i64) -> f64 {
    let [last, first] = [end, start].map(|time| Civil::of(date_of(time)));
    let months = ((last.year - first.year) * 12 + last.month - first.month) as f64;
    if last.day == first.day || last.day == last.days_in_month() && first.day == first.days_in_month() {
        return months;
    }
    let seconds = (last.day - first.day) * 86_400 + end.rem_euclid(DAY) / SECOND - start.rem_euclid(DAY) / SECOND;
    months + seconds as f64 / (31.0 * 86_400.0)
}

fn shift(call: &Call<'_>, by: fn(Zone, i64) -> Option<i64>) -> Result<Expr> {
    let name = call.fixed_text(1).ok().flatten();
    let unknown =
        |name| Error::config(format!("there is no time zone '{name}'")).help("write it as 'Europe/Madrid' or '+02:00'");
    let fixed = name.map(|name| Zone::parse(&name).ok_or_else(|| unknown(name))).transpose()?;
    function!(call, |time: Timestamp, zone: Text| -> Timestamp {
        by(fixed.or_else(|| Zone::parse(zone)).or_fail(UNKNOWN_ZONE)?, time).or_fail(OVERFLOW)?
    })
}

enum Length {
    Months(i64),
    Micros(i64),
}

fn unit_length(call: &Call<'_>) -> Result<Length> {
    Ok(match call.fixed_text(0)?.unwrap_or_default().to_uppercase().as_str() {
        "YEAR" => Length::Months(12),
        "QUARTER" => Length::Months(3),
        "MONTH" => Length::Months(1),
        "WEEK" => Length::Micros(7 * DAY),
        "DAY" => Length::Micros(DAY),
        "DAYOFYEAR" if call.name == "timestampadd" => Length::Micros(DAY),
        "HOUR" => Length::Micros(HOUR),
        "MINUTE" => Length::Micros(MINUTE),
        "SECOND" => Length::Micros(SECOND),
        "MILLISECOND" => Length::Micros(1000),
        "MICROSECOND" => Length::Micros(1),
        _ => return Err(Error::config("its first argument must be a unit, such as DAY or HOUR")),
    })
}

/// A timestamp of either kind as it is, and anything else as one with a zone.
pub(super) fn any_timestamp(value: &Expr) -> Result<Expr> {
    if *value.ty() == Type::TimestampNtz { Ok(value.clone()) } else { implicitly(value, &Type::Timestamp) }
}

fn timestamp_add(call: &Call<'_>) -> Result<Expr> {
    let length = unit_length(call)?;
    let time = any_timestamp(&call[2])?;
    per_row!(time.ty().clone(), [call.arg(1, &Type::Long)?, time.clone()], |count: Long,
                                                                            time: Timestamp|
     -> Timestamp {
        match length {
            Length::Months(months) => add_months_to_timestamp(time, count.checked_mul(months).or_fail(OVERFLOW)?)?,
            Length::Micros(micros) => {
                count.checked_mul(micros).and_then(|it| it.checked_add(time)).or_fail(OVERFLOW)?
            }
        }
    })
}

/// Only whole units count.
fn timestamp_diff(call: &Call<'_>) -> Result<Expr> {
    let length = unit_length(call)?;
    function!(call.with(&call[1..]), |start: Timestamp, end: Timestamp| -> Long {
        match length {
            Length::Micros(micros) => fit((i128::from(end) - i128::from(start)) / i128::from(micros), 64)?,
            Length::Months(months) => {
                // A last day that is not whole does not count.
                let days = date_of(start) + ((i128::from(end) - i128::from(start)) / i128::from(DAY)) as i64;
                let [last, first] =
                    [days, date_of(start)].map(Civil::of).map(|it| (it.year * 12 + it.month) * 32 + it.day);
                (last - first) / 32 / months
            }
        }
    })
}

/// An operator on dates, timestamps or intervals. `None` if neither side is one.
pub(super) fn operate(operator: Operator, left: &Expr, right: &Expr) -> Option<Result<Expr>> {
    let is_span = |ty: &Type| ty.is_interval() || *ty == Type::Calendar;
    let is_temporal = |ty: &Type| ty.is_datetime() || is_span(ty);
    let is_day_count = |ty: &Type| matches!(ty, Type::Byte | Type::Short | Type::Int);
    let is_sum = operator <= Operator::Subtract;
    Some(match (operator, left.ty(), right.ty()) {
        (_, a, b) if !is_temporal(a) && !is_temporal(b) => return None,
        (_, a, b)
            if (is_sum || operator == Operator::WholeDivide)
                && [a, b].iter().all(|it| it.is_interval() || **it == Type::Null) =>
        {
            unify(&[left.clone(), right.clone()])
                .and_then(|(_, sides)| on_integers(operator, sides[0].clone(), sides[1].clone()))
        }
        (Operator::Add, _, b) if is_span(b) => add_span(left, right),
        (Operator::Add, a, _) if is_span(a) => add_span(right, left),
        (Operator::Subtract, _, b) if is_span(b) => negated(right).and_then(|span| add_span(left, &span)),
        (Operator::Add, Type::Date, b) if is_day_count(b) => apply("date_add", [left, right]),
        (Operator::Add, a, Type::Date) if is_day_count(a) => apply("date_add", [right, left]),
        (Operator::Subtract, Type::Date, b) if is_day_count(b) => apply("date_sub", [left, right]),
        (Operator::Subtract, ..) => difference(left, right),
        (Operator::Multiply | Operator::Divide, a, _) if a.is_interval() => scale(operator, left, right),
        (Operator::Multiply, _, b) if b.is_interval() => scale(operator, right, left),
        (_, a, b) => Err(mismatch(a, b)),
    })
}

fn negated(span: &Expr) -> Result<Expr> {
    if *span.ty() != Type::Calendar {
        return apply("negative", [span]);
    }
    per_row!(Type::Calendar, [span.clone()], |span: Any| -> Any {
        let Datum::Calendar(span) = span else { unreachable!("it is of that type") };
        Datum::Calendar(span.checked_neg().or_fail(OVERFLOW)?)
    })
}

fn add_span(moment: &Expr, span: &Expr) -> Result<Expr> {
    let args = [moment.clone(), span.clone()];
    let ty = moment.ty().clone();
    match (moment.ty(), span.ty()) {
        (Type::Date, Type::DayTime(Unit::Day, Unit::Day)) => {
            per_row!(ty, args, |days: Date, micros: Long| -> Date { days + micros / DAY })
        }
        (Type::Date, Type::YearMonth(..)) => {
            per_row!(ty, args, |days: Date, months: Long| -> Date { add_months(days, months)? })
        }
        (Type::Date, Type::Calendar) => per_row!(ty, args, |days: Date, span: Any| -> Date {
            let Datum::Calendar(span) = span else { unreachable!("it is of that type") };
            require(span.nanoseconds == 0, "hours, minutes and seconds cannot be added to a date")?;
            fit(add_months(days, span.months.into())? + i64::from(span.days), 32)?
        }),
        (Type::Date, _) => add_span(&moment.cast(&Type::Timestamp)?, span),
        // Spark gives text back for text.
        (Type::String, Type::DayTime(..) | Type::Calendar) => {
            add_span(&moment.cast(&Type::Timestamp)?, span)?.cast(&ty)
        }
        (Type::Timestamp | Type::TimestampNtz, Type::DayTime(..)) => {
            per_row!(ty, args, |time: Timestamp, micros: Long| -> Timestamp {
                time.checked_add(micros).or_fail(OVERFLOW)?
            })
        }
        (Type::Timestamp | Type::TimestampNtz, _) => per_row!(ty, args, |time: Timestamp, span: Any| -> Timestamp {
            match span {
                Datum::Calendar(span) => {
                    let micros = i128::from(span.days) * i128::from(DAY) + i128::from(span.nanoseconds / 1000);
                    fit(i128::from(add_months_to_timestamp(time, span.months.into())?) + micros, 64)?
                }
                months => add_months_to_timestamp(time, months.as_integer().unwrap_or_default())?,
            }
        }),
        (a, b) => Err(mismatch(a, b)),
    }
}

fn difference(end: &Expr, start: &Expr) -> Result<Expr> {
    let (ty, sides) = unify(&[end.clone(), start.clone()])?;
    match ty {
        Type::Date => per_row!(Type::DayTime(Unit::Day, Unit::Day), sides, |end: Date, start: Date| -> Long {
            (end - start).checked_mul(DAY).or_fail(OVERFLOW)?
        }),
        Type::Timestamp | Type::TimestampNtz => {
            per_row!(Type::MICROS, sides, |end: Timestamp, start: Timestamp| -> Long {
                end.checked_sub(start).or_fail(OVERFLOW)?
            })
        }
        _ => Err(mismatch(end.ty(), start.ty())),
    }
}

/// Multiplies or divides an interval, to the nearest month or microsecond.
fn scale(operator: Operator, interval: &Expr, factor: &Expr) -> Result<Expr> {
    let ty = if matches!(interval.ty(), Type::YearMonth(..)) { Type::MONTHS } else { Type::MICROS };
    let bits = ty.bits();
    let divides = operator == Operator::Divide;
    let exactly = move |amount: i64, factor: Decimal| -> Outcome<i128> {
        require(!divides || factor.digits != 0, DIVISION_BY_ZERO)?;
        let scaled =
            if divides { Wide::quotient(amount.into(), factor, 0)? } else { Wide::product(amount.into(), factor) };
        scaled.to_whole(Rounding::HalfUp)
    };
    per_row!(ty, [interval.clone(), to_number(factor)?], |amount: Long, factor: Any| -> Long {
        let scaled = match factor {
            Datum::Integer(factor) => exactly(amount, factor.into())?,
            Datum::Decimal(factor) => exactly(amount, factor)?,
            Datum::Double(factor) => {
                let scaled = if divides { amount as f64 / factor } else { amount as f64 * factor };
                scaled.is_finite().then_some(scaled.round() as i128).or_fail(OVERFLOW)?
            }
            _ => return Err(failed(OVERFLOW)),
        };
        fit(scaled, bits)?
    })
}
