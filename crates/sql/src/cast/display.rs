//! Writes one value as text, as `CAST(value AS STRING)` does.

use crate::{
    datum::Datum,
    java::{double_text, float_text},
    json::variant,
    outcome::{Otherwise, Outcome},
    time::{
        intervals::{calendar_text, interval_text},
        text::{date_text, timestamp_text},
    },
    types::Type,
};

pub(crate) fn display(value: &Datum<'_>, ty: &Type) -> Outcome<String> {
    let joined = |parts: &mut dyn Iterator<Item = Outcome<String>>| Ok(parts.collect::<Outcome<Vec<_>>>()?.join(", "));
    Ok(match (value, ty) {
        (Datum::Null, _) => "null".into(),
        (Datum::Boolean(flag), _) => flag.to_string(),
        (Datum::Integer(days), Type::Date) => date_text(*days),
        (Datum::Integer(micros), Type::Timestamp | Type::TimestampNtz) => timestamp_text(*micros),
        (Datum::Integer(amount), _) if ty.is_interval() => interval_text(*amount, ty),
        (Datum::Integer(number), _) => number.to_string(),
        (Datum::Double(number), Type::Float) => float_text(*number as f32),
        (Datum::Double(number), _) => double_text(*number),
        (Datum::Decimal(number), _) => number.to_string(),
        (Datum::Text(text), _) => text.to_string(),
        // Spark would keep the bytes as they are, but text that is not UTF-8 cannot be delivered.
        (Datum::Binary(bytes), _) => str::from_utf8(bytes).or_fail("bytes are not valid UTF-8")?.into(),
        (Datum::Calendar(span), _) => calendar_text(*span),
        (Datum::Items(elements), Type::Array(element)) => {
            format!("[{}]", joined(&mut elements.iter().map(|it| display(it, element)))?)
        }
        (Datum::Items(entries), Type::Map(key, value)) => {
            let entry = |it: &Datum<'_>| Ok(display(&it.items()[0], key)? + " -> " + &display(&it.items()[1], value)?);
            format!("{{{}}}", joined(&mut entries.iter().map(entry))?)
        }
        (Datum::Items(values), Type::Struct(fields)) => {
            format!("{{{}}}", joined(&mut values.iter().zip(fields.iter()).map(|(it, field)| display(it, &field.1)))?)
        }
        (Datum::Items(_), _) => display(&variant::cast_variant(value, &Type::String, false)?, &Type::String)?,
    })
}
