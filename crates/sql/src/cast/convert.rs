//! Casts one value.

use std::borrow::Cow;

use super::display;
use crate::{
    datum::Datum,
    decimal::{Decimal, Rounding, Wide},
    java::{parse_floating, trim_all},
    json::variant,
    outcome::{OVERFLOW, Otherwise, Outcome, failed, fit, require},
    time::{SECOND, date_of, intervals::parse_interval, text, timestamp_at},
    types::{Type, Unit},
};

/// With `is_try`, a value within an array, a map or a struct that cannot be cast becomes null.
pub(crate) fn convert<'a>(value: Datum<'a>, from: &Type, to: &Type, is_try: bool) -> Outcome<Datum<'a>> {
    let inner = |value, from: &Type, to: &Type| match convert(value, from, to, is_try) {
        Err(_) if is_try => Ok(Datum::Null),
        outcome => outcome,
    };
    Ok(match (value, from, to) {
        (Datum::Null, ..) => Datum::Null,
        (value, ..) if from == to => value,
        (value, Type::Variant, _) => variant::cast_variant(&value, to, is_try)?,
        (value, _, Type::Variant) => variant::to_variant(&value, from)?,
        (value, _, Type::String) => Datum::text(display(&value, from)?),
        (Datum::Text(Cow::Borrowed(text)), _, Type::Binary) => Datum::Binary(text.as_bytes().into()),
        (Datum::Text(text), ..) => {
            from_text(&text, to).ok_or_else(|| failed(format!("text cannot be read as {to}")))?
        }
        (Datum::Items(elements), Type::Array(from), Type::Array(to)) => {
            Datum::Items(elements.into_iter().map(|element| inner(element, from, to)).collect::<Outcome<_>>()?)
        }
        (Datum::Items(fields), Type::Struct(from), Type::Struct(to)) => {
            let fields = fields.into_iter().zip(from.iter().zip(to.iter()));
            Datum::Items(fields.map(|(field, (from, to))| inner(field, &from.1, &to.1)).collect::<Outcome<_>>()?)
        }
        (Datum::Items(entries), Type::Map(key, value), Type::Map(to_key, to_value)) => {
            let entry = |entry: Datum<'a>| {
                let mut pair = entry.into_items().into_iter();
                let key = convert(pair.next().unwrap_or_default(), key, to_key, false)?;
                Ok(Datum::Items(vec![key, inner(pair.next().unwrap_or_default(), value, to_value)?]))
            };
            Datum::Items(entries.into_iter().map(entry).collect::<Outcome<_>>()?)
        }
        (Datum::Boolean(flag), ..) => from_exact(i64::from(flag).into(), to)?,
        (Datum::Integer(days), Type::Date, _) if to.is_datetime() => Datum::Integer(timestamp_at(days, 0)?),
        (Datum::Integer(micros), _, Type::Date) if from.is_datetime() => Datum::Integer(date_of(micros)),
        (value, ..) if from.is_datetime() && to.is_datetime() => value,
        (Datum::Integer(micros), Type::Timestamp, _) if to.is_numeric() => from_timestamp(micros, to)?,
        (Datum::Integer(amount), Type::YearMonth(_, last) | Type::DayTime(_, last), _) => {
            from_interval(amount, *last, to)?
        }
        (Datum::Integer(number), ..) if from.is_integral() => from_integer(number, to)?,
        // Spark takes a long decimal through a double, so 9.99999999999999999999 becomes 10.
        (Datum::Decimal(number), Type::Decimal(19.., _), Type::Byte | Type::Short | Type::Int) => {
            from_double(number.to_f64(), to)?
        }
        (Datum::Decimal(number), ..) => from_exact(number, to)?,
        (Datum::Double(number), ..) => from_double(number, to)?,
        _ => return Err(cannot(to)),
    })
}

fn cannot(to: &Type) -> crate::outcome::NoValue {
    failed(format!("a value cannot be cast to {to}"))
}

fn from_text(text: &str, to: &Type) -> Option<Datum<'static>> {
    Some(match to {
        Type::Boolean => match trim_all(text).to_ascii_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "1" => Datum::Boolean(true),
            "f" | "false" | "n" | "no" | "0" => Datum::Boolean(false),
            _ => return None,
        },
        Type::Float => Datum::Double(parse_floating::<f32>(text)?.into()),
        Type::Double => Datum::Double(parse_floating(text)?),
        Type::Decimal(..) => {
            Datum::Decimal(Wide::parse(text.trim_matches(|it| it <= ' ')).filter(|it| it.scale > -38)?.to(to).ok()?)
        }
        Type::Binary => Datum::Binary(text.as_bytes().to_vec().into()),
        Type::Date => Datum::Integer(text::parse_date(text)?),
        Type::Timestamp => Datum::Integer(text::parse_timestamp(text)?),
        Type::TimestampNtz => Datum::Integer(text::parse_local(text)?),
        _ if to.is_interval() => Datum::Integer(parse_interval(text, to)?),
        _ if to.is_integral() => Datum::Integer(fit(trim_all(text).parse::<i64>().ok()?, to.bits()).ok()?),
        _ => return None,
    })
}

fn from_integer(number: i64, to: &Type) -> Outcome<Datum<'static>> {
    Ok(match to {
        Type::Float => Datum::Double((number as f32).into()),
        Type::Double => Datum::Double(number as f64),
        Type::Timestamp => Datum::Integer(number.saturating_mul(SECOND)),
        _ if to.is_integral() => Datum::Integer(fit(number, to.bits())?),
        _ => from_exact(number.into(), to)?,
    })
}

fn from_exact(number: Decimal, to: &Type) -> Outcome<Datum<'static>> {
    let times = |size: i64| Wide::product(number, size.into());
    Ok(match to {
        Type::Boolean => Datum::Boolean(number.digits != 0),
        Type::Float => Datum::Double(number.to_string().parse::<f32>().or_fail(OVERFLOW)?.into()),
        Type::Double => Datum::Double(number.to_f64()),
        Type::Decimal(..) => Datum::Decimal(number.wide().to(to)?),
        // Spark lets this one wrap around.
        Type::Timestamp => {
            let rounding = if number.digits < 0 { Rounding::Ceiling } else { Rounding::Floor };
            Datum::Integer(times(SECOND).rescaled(0, rounding).or_fail(OVERFLOW)?.digits.as_i128() as i64)
        }
        Type::YearMonth(_, last) | Type::DayTime(_, last) => {
            Datum::Integer(fit(times(last.size()).to_whole(Rounding::HalfUp)?, to.bits())?)
        }
        _ if to.is_integral() => Datum::Integer(fit(number.truncated(), to.bits())?),
        _ => return Err(cannot(to)),
    })
}

fn from_double(number: f64, to: &Type) -> Outcome<Datum<'static>> {
    let whole = |number: f64, bits: u32| {
        // The greatest long is not a double, and is taken to be the next one.
        require(number.abs() <= 2_f64.powi(63), OVERFLOW)?;
        fit(number as i64, bits).map(Datum::Integer)
    };
    Ok(match to {
        Type::Boolean => Datum::Boolean(number != 0.0),
        Type::Float => Datum::Double((number as f32).into()),
        Type::Double => Datum::Double(number),
        Type::Decimal(..) => Wide::from_f64(number).map_or(Ok(Datum::Null), |it| it.to(to).map(Datum::Decimal))?,
        Type::Timestamp => whole(number * SECOND as f64, 64)?,
        _ if to.is_integral() => whole(number, to.bits())?,
        _ => return Err(cannot(to)),
    })
}

/// As seconds since 1970.
fn from_timestamp(micros: i64, to: &Type) -> Outcome<Datum<'static>> {
    if to.is_integral() {
        return from_integer(micros.div_euclid(SECOND), to);
    }
    if to.is_floating() {
        from_double(micros as f64 / SECOND as f64, to)
    } else {
        from_exact(Decimal::new(micros.into(), 6), to)
    }
}

fn from_interval(amount: i64, last: Unit, to: &Type) -> Outcome<Datum<'static>> {
    match to {
        Type::YearMonth(_, unit) | Type::DayTime(_, unit) => {
            Ok(Datum::Integer(if *unit == Unit::Second { amount } else { amount - amount % unit.size() }))
        }
        Type::Decimal(..) if last == Unit::Second => from_exact(Decimal::new(amount.into(), 6), to),
        _ => from_integer(amount / last.size(), to),
    }
}
