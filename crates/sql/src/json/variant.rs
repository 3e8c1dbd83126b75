//! Variants to and from JSON and Spark's other types.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, NaiveDate};
use deltatap_variant::{Scalar, Value, exact_number};

use super::{
    document::{Json, Kind},
    path::Step,
    write::{key, listed, quoted},
};
use crate::{
    cast::{self, convert, display},
    datum::Datum,
    decimal::{Decimal, MAX_PRECISION, Wide},
    outcome::{OVERFLOW, Otherwise, Outcome, failed, require},
    time::SECOND,
    types::Type,
};

/// Whether values of `ty` can be put into a variant, or taken out of one. An object has no order, so Spark puts a map
/// or a struct in only when `to_variant_object` asks for that.
pub(crate) fn can_hold(ty: &Type, with_objects: bool) -> bool {
    !ty.contains(&|part| match part {
        Type::Map(key, _) => !with_objects || **key != Type::String,
        Type::Struct(_) => !with_objects,
        Type::Null => with_objects,
        _ => part.is_interval() || matches!(part, Type::Calendar | Type::Foreign(_)),
    })
}

pub(crate) fn decode<'a>(variant: &'a Datum<'_>) -> Outcome<Value<'a>> {
    let [Datum::Binary(metadata), Datum::Binary(value)] = variant.items() else { unreachable!("it is a variant") };
    deltatap_variant::decode(metadata, value).map_err(|cause| failed(cause.to_string()))
}

fn encode(value: &Value<'_>) -> Outcome<Datum<'static>> {
    let (metadata, value) = deltatap_variant::encode(value).map_err(|cause| failed(cause.to_string()))?;
    Ok(Datum::Items(vec![Datum::Binary(metadata.into()), Datum::Binary(value.into())]))
}

pub(crate) fn from_json(json: Json<'_, '_>) -> Outcome<Datum<'static>> {
    // A variant borrows its texts, so those that had escapes need an owner first.
    let mut texts = Vec::new();
    collect_texts(json, 0, &mut texts)?;
    encode(&json_value(json, &mut texts.iter())?)
}

fn collect_texts<'a>(json: Json<'a, '_>, depth: usize, texts: &mut Vec<Cow<'a, str>>) -> Outcome<()> {
    require(depth <= deltatap_variant::DEEPEST, "JSON nests too deeply for a variant")?;
    texts.extend((json.kind() == Kind::Text).then(|| json.text()));
    json.elements().try_for_each(|child| collect_texts(child, depth + 1, texts))
}

fn json_value<'a>(json: Json<'_, '_>, texts: &mut std::slice::Iter<'a, Cow<'_, str>>) -> Outcome<Value<'a>> {
    let next_text = |texts: &mut std::slice::Iter<'a, Cow<'_, str>>| &**texts.next().expect("all were collected");
    Ok(Value::Scalar(match json.kind() {
        Kind::Null => Scalar::Null,
        Kind::Boolean => (json.source() == "true").into(),
        Kind::Text => next_text(texts).into(),
        Kind::Integer | Kind::Float => exact(json.source()).unwrap_or_else(|| json.double().into()),
        Kind::Array => {
            return json.elements().map(|it| json_value(it, texts)).collect::<Outcome<_>>().map(Value::Array);
        }
        Kind::Object => {
            let field = |(_, value)| Ok((next_text(texts), json_value(value, texts)?));
            return object(json.fields().map(field).collect::<Outcome<_>>()?);
        }
    }))
}

/// A number with no exponent stays exact if it has at most 38 digits.
fn exact(number: &str) -> Option<Scalar<'static, 'static>> {
    let number = Wide::parse(number).filter(|_| !number.contains(['e', 'E']))?;
    deltatap_variant::decimal(number.digits.to_i128()?, number.scale.try_into().ok()?).ok()
}

fn object<'a>(fields: Vec<(&'a str, Value<'a>)>) -> Outcome<Value<'a>> {
    let object = Value::object(fields);
    let repeats_key = matches!(&object, Value::Object(fields) if fields.windows(2).any(|pair| pair[0].0 == pair[1].0));
    require(!repeats_key, "a variant cannot have a key twice").map(|()| object)
}

pub(crate) fn to_variant(value: &Datum<'_>, ty: &Type) -> Outcome<Datum<'static>> {
    encode(&typed_value(value, ty)?)
}

fn typed_value<'a>(value: &'a Datum<'_>, ty: &'a Type) -> Outcome<Value<'a>> {
    let time = |micros: &i64| DateTime::from_timestamp_micros(*micros).or_fail(OVERFLOW);
    Ok(Value::Scalar(match (value, ty) {
        (Datum::Boolean(flag), _) => (*flag).into(),
        (Datum::Integer(days), Type::Date) => NaiveDate::from_epoch_days(*days as i32).or_fail(OVERFLOW)?.into(),
        (Datum::Integer(micros), Type::Timestamp) => Scalar::TimestampMicros(time(micros)?),
        (Datum::Integer(micros), Type::TimestampNtz) => Scalar::TimestampNtzMicros(time(micros)?.naive_utc()),
        (Datum::Integer(number), _) => (*number).into(),
        (Datum::Double(number), Type::Float) => (*number as f32).into(),
        (Datum::Double(number), _) => (*number).into(),
        (Datum::Decimal(number), _) => deltatap_variant::decimal(number.digits, number.scale).or_fail(OVERFLOW)?,
        (Datum::Text(text), _) => (&**text).into(),
        (Datum::Binary(bytes), _) => Scalar::Binary(bytes),
        (Datum::Items(elements), Type::Array(element)) => {
            return elements.iter().map(|it| typed_value(it, element)).collect::<Outcome<_>>().map(Value::Array);
        }
        (Datum::Items(entries), Type::Map(_, ty)) => {
            let field =
                |it: &'a Datum<'_>| Ok((it.items()[0].as_text().unwrap_or_default(), typed_value(&it.items()[1], ty)?));
            return object(entries.iter().map(field).collect::<Outcome<_>>()?);
        }
        (Datum::Items(values), Type::Struct(fields)) => {
            let field = |(value, (name, ty)): (_, &'a (String, Type))| Ok((name.as_str(), typed_value(value, ty)?));
            return object(values.iter().zip(fields.iter()).map(field).collect::<Outcome<_>>()?);
        }
        (Datum::Items(_), _) => return decode(value),
        (Datum::Null | Datum::Calendar(_), _) => Scalar::Null,
    }))
}

/// A scalar as a value of one of Spark's types.
fn atom(scalar: &Scalar<'_, '_>) -> Outcome<(Datum<'static>, Type)> {
    Ok(match *scalar {
        Scalar::Null => (Datum::Null, Type::Null),
        Scalar::BooleanTrue | Scalar::BooleanFalse => {
            (Datum::Boolean(matches!(scalar, Scalar::BooleanTrue)), Type::Boolean)
        }
        _ if let Some((digits, scale)) = exact_number(scalar) => match i64::try_from(digits) {
            Ok(whole) if scale == 0 => (Datum::Integer(whole), Type::Long),
            _ => (Datum::Decimal(Decimal::new(digits, scale)), Type::Decimal(MAX_PRECISION, scale)),
        },
        Scalar::Float(number) => (Datum::Double(number.into()), Type::Float),
        Scalar::Double(number) => (Datum::Double(number), Type::Double),
        Scalar::Date(date) => (Datum::Integer(date.to_epoch_days().into()), Type::Date),
        Scalar::TimestampMicros(time) => (Datum::Integer(time.timestamp_micros()), Type::Timestamp),
        Scalar::TimestampNtzMicros(time) => (Datum::Integer(time.and_utc().timestamp_micros()), Type::TimestampNtz),
        Scalar::Binary(bytes) => (Datum::Binary(bytes.to_vec().into()), Type::Binary),
        Scalar::Uuid(id) => (Datum::text(id.to_string()), Type::String),
        _ => {
            (Datum::text(scalar.as_string().or_fail("a variant has a type that Spark lacks")?.to_owned()), Type::String)
        }
    })
}

/// The part of a variant that `path` leads to.
pub(crate) fn follow<'v, 'a>(value: &'v Value<'a>, path: &[Step]) -> Option<&'v Value<'a>> {
    path.iter().try_fold(value, |value, step| match (value, step) {
        (Value::Object(fields), Step::Key(name)) => fields.iter().find(|(key, _)| key == name).map(|(_, value)| value),
        (Value::Array(elements), Step::Index(index)) => elements.get(*index),
        _ => None,
    })
}

pub(crate) fn cast_variant(variant: &Datum<'_>, to: &Type, is_try: bool) -> Outcome<Datum<'static>> {
    cast_value(&decode(variant)?, to, is_try)
}

/// With `is_try`, each part that cannot be cast becomes null.
pub(crate) fn cast_value(value: &Value<'_>, to: &Type, is_try: bool) -> Outcome<Datum<'static>> {
    let unsuitable = || failed(format!("a variant's value cannot be cast to {to}"));
    let outcome = match (value, to) {
        (_, Type::Variant) => encode(value),
        (Value::Scalar(scalar), _) => atom(scalar).and_then(|(value, from)| match value {
            _ if !cast::exists(&from, to) => Err(unsuitable()),
            Datum::Integer(seconds) if from == Type::Long && *to == Type::Timestamp => {
                seconds.checked_mul(SECOND).map(Datum::Integer).ok_or_else(unsuitable)
            }
            Datum::Decimal(seconds)
                if *to == Type::Timestamp && seconds.truncated().abs() > (i64::MAX / SECOND).into() =>
            {
                Err(unsuitable())
            }
            Datum::Double(number) if !number.is_finite() && matches!(to, Type::Decimal(..)) => Err(unsuitable()),
            value => convert(value, &from, to, false).map_err(|_| unsuitable()),
        }),
        (_, Type::String) => {
            let mut text = String::new();
            write_json(value, &mut text).map(|()| Datum::text(text))
        }
        (Value::Array(elements), Type::Array(element)) => {
            elements.iter().map(|it| cast_value(it, element, is_try)).collect::<Outcome<_>>().map(Datum::Items)
        }
        (Value::Object(fields), Type::Map(_, ty)) => {
            let entry = |(key, it): &(&str, _)| {
                Ok(Datum::Items(vec![Datum::text(key.to_string()), cast_value(it, ty, is_try)?]))
            };
            fields.iter().map(entry).collect::<Outcome<_>>().map(Datum::Items)
        }
        (Value::Object(_), Type::Struct(fields)) => {
            let field = |(name, ty): &(String, Type)| {
                follow(value, &[Step::Key(name.clone())]).map_or(Ok(Datum::Null), |it| cast_value(it, ty, is_try))
            };
            fields.iter().map(field).collect::<Outcome<_>>().map(Datum::Items)
        }
        _ => Err(unsuitable()),
    };
    if is_try { Ok(outcome.unwrap_or_default()) } else { outcome }
}

pub(super) fn write_json(value: &Value<'_>, out: &mut String) -> Outcome<()> {
    let (value, ty) = match value {
        Value::Scalar(scalar) => atom(scalar)?,
        Value::Array(elements) => return listed("[]", elements, out, write_json),
        Value::Object(fields) => {
            return listed("{}", fields, out, |(name, value), out| {
                key(name, out);
                write_json(value, out)
            });
        }
    };
    match (&value, &ty) {
        (Datum::Binary(bytes), _) => quoted(&BASE64_STANDARD.encode(bytes), out),
        (Datum::Double(number), _) if !number.is_finite() => quoted(&display(&value, &ty)?, out),
        (_, Type::Timestamp) => quoted(&(display(&value, &ty)? + "+00:00"), out),
        (_, Type::String | Type::Date | Type::TimestampNtz) => quoted(&display(&value, &ty)?, out),
        _ => *out += &display(&value, &ty)?,
    }
    Ok(())
}
