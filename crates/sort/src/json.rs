//! Gives each JSON value one spelling, so that `{"b":1.0,"a":2}` and `{"a": 2, "b": 1}` have the same bytes.

use std::{collections::BTreeMap, io::Write};

use serde_json::value::RawValue;

const DEEPEST: usize = 128;

/// Returns bytes that are equal exactly when two JSON texts mean the same. The bytes are only for comparing, and are not
/// JSON. `None` if `text` is not JSON, or nests too deeply.
pub fn canonical_json(text: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    write_value(serde_json::from_slice(text).ok()?, 0, &mut out)?;
    Some(out)
}

/// Writes an object's keys in sorted order. If a key repeats, its last value counts.
fn write_value(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let text = value.get();
    match text.as_bytes().first().filter(|_| depth < DEEPEST)? {
        b'{' => {
            out.push(b'{');
            for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()? {
                write!(out, "{name:?}").ok()?;
                write_value(value, depth + 1, out)?;
            }
        }
        b'[' => {
            out.push(b'[');
            serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()?
                .iter()
                .try_for_each(|item| write_value(item, depth + 1, out))?;
        }
        b'"' => write!(out, "{:?}", serde_json::from_str::<String>(text).ok()?).ok()?,
        b't' | b'f' | b'n' => out.extend_from_slice(text.as_bytes()),
        _ => write_number(text, out)?,
    }
    out.push(b';');
    Some(())
}

/// Writes the significant digits and an exponent. Both `1500` and `1.5e3` become `.15e4`.
fn write_number(text: &str, out: &mut Vec<u8>) -> Option<()> {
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

    fn canonical(text: &str) -> Vec<u8> {
        canonical_json(text.as_bytes()).unwrap()
    }

    #[test]
    fn json_compares_by_what_it_means() {
        assert_eq!(
            canonical(r#"{"b":1,"a":[1.5e3,-0.0,"\u00e9"],"b":1e-2}"#),
            canonical(r#"{"a": [1500, 0, "é"], "b": 0.010}"#)
        );
        let distinct = ["1", "10", "-1", "0.1", "\"1\"", "[1]", "[[1],2]", "[[1,2]]", "1.00000000000000000001", "null"];
        assert_eq!(distinct.map(canonical).iter().collect::<std::collections::HashSet<_>>().len(), distinct.len());
    }
}
