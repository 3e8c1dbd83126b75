//! Takes out of a value's binary form whatever Postgres may change without changing the value.

use std::{borrow::Cow, collections::BTreeMap, io::Write};

use arrow::datatypes::DataType;
use serde_json::value::RawValue;
use tokio_postgres::types::Type;

use crate::types::Kind;

/// JSON that nests deeper is compared as it is written.
const DEEPEST: usize = 128;

/// What is malformed is left as it is.
pub(crate) fn comparable<'a>(kind: &Kind, oid: u32, value: &'a [u8]) -> Cow<'a, [u8]> {
    let rewritten = match kind {
        Kind::Text { .. } if oid == Type::BPCHAR.oid() => {
            return value[..value.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)].into();
        }
        Kind::Number(DataType::Float32) => {
            not_a_number(value.try_into().is_ok_and(|bits| f32::from_be_bytes(bits).is_nan()))
        }
        Kind::Number(DataType::Float64) => {
            not_a_number(value.try_into().is_ok_and(|bits| f64::from_be_bytes(bits).is_nan()))
        }
        // The fourth word says how many decimal places to show.
        Kind::Numeric { .. } => value.split_at_checked(8).map(|(header, digits)| [&header[..6], digits].concat()),
        Kind::Jsonb => {
            let mut out = Vec::new();
            let parsed = value.get(1..).and_then(|text| serde_json::from_slice(text).ok());
            parsed.and_then(|parsed| json(parsed, 0, &mut out)).map(|()| out)
        }
        Kind::Array { item_oid, item } => array(item, *item_oid, value),
        _ => None,
    };
    rewritten.map_or(value.into(), Cow::Owned)
}

fn not_a_number(is_nan: bool) -> Option<Vec<u8>> {
    is_nan.then(|| b"NaN".into())
}

/// The items alone, since the header says whether any may be null, and is shorter if there are none.
fn array(item: &Kind, item_oid: u32, value: &[u8]) -> Option<Vec<u8>> {
    let mut rest = match i32::from_be_bytes(*value.first_chunk()?) {
        0 => &[],
        1 => value.get(20..)?,
        _ => return None,
    };
    let mut out = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let bytes;
        (bytes, rest) = after.split_at_checked(length.unwrap_or(0))?;
        let bytes = comparable(item, item_oid, bytes);
        out.extend_from_slice(&length.map_or(u32::MAX, |_| bytes.len() as u32).to_be_bytes());
        out.extend_from_slice(&bytes);
    }
    Some(out)
}

/// With sorted keys, the last of any that repeat, and one spelling of each string and number.
fn json(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let text = value.get();
    match text.as_bytes().first().filter(|_| depth < DEEPEST)? {
        b'{' => {
            out.push(b'{');
            for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()? {
                write!(out, "{name:?}").ok()?;
                json(value, depth + 1, out)?;
            }
        }
        b'[' => {
            out.push(b'[');
            serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()?
                .iter()
                .try_for_each(|item| json(item, depth + 1, out))?;
        }
        b'"' => write!(out, "{:?}", serde_json::from_str::<String>(text).ok()?).ok()?,
        b't' | b'f' | b'n' => out.extend_from_slice(text.as_bytes()),
        _ => number(text, out)?,
    }
    out.push(b';');
    Some(())
}

fn number(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + digits.len() as i64;
    let sign = if text.starts_with('-') { "-" } else { "" };
    if significant.is_empty() { write!(out, "0") } else { write!(out, "{sign}.{significant}e{exponent}") }.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jsonb(text: &str) -> Vec<u8> {
        comparable(&Kind::Jsonb, 0, format!("\x01{text}").as_bytes()).into()
    }

    #[test]
    fn json_compares_by_what_it_means() {
        assert_eq!(
            jsonb(r#"{"b":1,"a":[1.5e3,-0.0,"\u00e9"],"b":1e-2}"#),
            jsonb(r#"{"a": [1500, 0, "é"], "b": 0.010}"#)
        );
        let distinct = ["1", "10", "-1", "0.1", "\"1\"", "[1]", "[[1],2]", "[[1,2]]", "1.00000000000000000001", "null"];
        assert_eq!(distinct.map(jsonb).iter().collect::<std::collections::HashSet<_>>().len(), distinct.len());
    }
}
