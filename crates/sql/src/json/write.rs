//! Writes JSON, with Java's spelling of numbers and escapes.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    document::{Json, Kind},
    typed::Formats,
    variant,
};
use crate::{cast::display, datum::Datum, java::double_text, outcome::Outcome, time::DAY, types::Type};

pub(super) fn quoted(text: &str, out: &mut String) {
    out.push('"');
    for letter in text.chars() {
        match letter {
            '"' | '\\' => out.extend(['\\', letter]),
            ' '.. => out.push(letter),
            _ if let Some(index) = "\x08\x0c\n\r\t".find(letter) => out.extend(['\\', b"bfnrt"[index].into()]),
            _ => *out += &format!("\\u{:04X}", letter as u32),
        }
    }
    out.push('"');
}

/// Writes `items` between the two `brackets`, with commas.
pub(super) fn listed<T>(
    brackets: &str,
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String) -> Outcome<()>,
) -> Outcome<()> {
    *out += &brackets[..1];
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write(item, out)?;
    }
    *out += &brackets[1..];
    Ok(())
}

pub(super) fn key(name: &str, out: &mut String) {
    quoted(name, out);
    out.push(':');
}

/// A value that was read, written again without its spacing.
pub(crate) fn compact<'a>(json: Json<'a, '_>) -> Cow<'a, str> {
    let mut out = String::new();
    let append = |json, out: &mut String| {
        *out += &compact(json);
        Ok(())
    };
    match json.kind() {
        Kind::Integer if json.source() == "-0" => return "0".into(),
        Kind::Null | Kind::Boolean | Kind::Integer => return json.source().into(),
        Kind::Float if is_as_java_writes_it(json.source()) => return json.source().into(),
        Kind::Float if json.double().is_finite() => return double_text(json.double()).into(),
        Kind::Float => quoted(&double_text(json.double()), &mut out),
        Kind::Text => quoted_as_utf16(&json.text(), &mut out),
        Kind::Array => _ = listed("[]", json.elements(), &mut out, append),
        Kind::Object => {
            _ = listed("{}", json.fields(), &mut out, |(name, value), out| {
                quoted_as_utf16(&name, out);
                out.push(':');
                append(value, out)
            });
        }
    }
    out.into()
}

/// Where Spark copies JSON, it writes a character such as an emoji as two escapes.
fn quoted_as_utf16(text: &str, out: &mut String) {
    let mut plain = String::new();
    quoted(text, &mut plain);
    for letter in plain.chars() {
        match letter.encode_utf16(&mut [0; 2]) {
            [high, low] => *out += &format!("\\u{high:04X}\\u{low:04X}"),
            _ => out.push(letter),
        }
    }
}

/// Whether a number is sure to come back unchanged from a double. Up to 15 digits always do.
fn is_as_java_writes_it(number: &str) -> bool {
    let Some((whole, fraction)) = number.trim_start_matches('-').split_once('.') else { return false };
    let is_plain = whole.len() <= 7 && !(whole == "0" && fraction.starts_with("000"));
    is_plain
        && whole.len() + fraction.len() <= 15
        && (fraction == "0" || !fraction.ends_with('0'))
        && fraction.bytes().all(|byte| byte.is_ascii_digit())
}

/// As `to_json` does. A struct's null fields are left out.
pub(crate) fn typed(value: &Datum<'_>, ty: &Type, formats: &Formats, out: &mut String) -> Outcome<()> {
    match (value, ty) {
        (Datum::Null | Datum::Boolean(_), _) => *out += &display(value, ty)?,
        (Datum::Integer(_), _) if ty.is_integral() => *out += &display(value, ty)?,
        (Datum::Double(number), _) if number.is_finite() => *out += &display(value, ty)?,
        (Datum::Decimal(number), _) => *out += &number.to_java_string(),
        (Datum::Text(text), _) => quoted(text, out),
        (Datum::Binary(bytes), _) => quoted(&BASE64_STANDARD.encode(bytes), out),
        (Datum::Integer(days), Type::Date) => quoted(&formats.date.format(days.saturating_mul(DAY)), out),
        (Datum::Integer(micros), Type::Timestamp) => quoted(&formats.timestamp.format(*micros), out),
        (Datum::Integer(micros), Type::TimestampNtz) => quoted(&formats.timestamp_ntz.format(*micros), out),
        (Datum::Items(elements), Type::Array(element)) => {
            listed("[]", elements, out, |value, out| typed(value, element, formats, out))?;
        }
        (Datum::Items(entries), Type::Map(key_type, value_type)) => listed("{}", entries, out, |entry, out| {
            key(&display(&entry.items()[0], key_type)?, out);
            typed(&entry.items()[1], value_type, formats, out)
        })?,
        (Datum::Items(values), Type::Struct(fields)) => {
            let present = values.iter().zip(fields.iter()).filter(|(value, _)| !value.is_null());
            listed("{}", present, out, |(value, (name, ty)), out| {
                key(name, out);
                typed(value, ty, formats, out)
            })?;
        }
        (Datum::Items(_), _) => variant::write_json(&variant::decode(value)?, out)?,
        _ => quoted(&display(value, ty)?, out),
    }
    Ok(())
}
