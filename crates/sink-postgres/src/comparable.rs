//! Normalises a value's binary form, so that what deltatap sends and what Postgres gives back have the same bytes.
//!
//! For example, Postgres pads a `char(n)` with spaces and reorders the keys of a `jsonb`.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use deltatap_sort::canonical_json;
use tokio_postgres::types::Type;

use crate::types::TypeKind;

/// A malformed value is returned as it is.
pub(crate) fn comparable<'a>(kind: &TypeKind, oid: u32, value: &'a [u8]) -> Cow<'a, [u8]> {
    let rewritten = match kind {
        TypeKind::Text { .. } if oid == Type::BPCHAR.oid() => {
            return value[..value.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)].into();
        }
        TypeKind::Number(DataType::Float32) => {
            not_a_number(value.try_into().is_ok_and(|bits| f32::from_be_bytes(bits).is_nan()))
        }
        TypeKind::Number(DataType::Float64) => {
            not_a_number(value.try_into().is_ok_and(|bits| f64::from_be_bytes(bits).is_nan()))
        }
        // Leaves out the header's fourth word, which only says how many decimal places to show.
        TypeKind::Numeric { .. } => value.split_at_checked(8).map(|(header, digits)| [&header[..6], digits].concat()),
        TypeKind::Jsonb => value.get(1..).and_then(canonical_json),
        TypeKind::Array { item_oid, item } => array(item, *item_oid, value),
        _ => None,
    };
    rewritten.map_or(value.into(), Cow::Owned)
}

fn not_a_number(is_nan: bool) -> Option<Vec<u8>> {
    is_nan.then(|| b"NaN".into())
}

/// Keeps only the items. The header can differ between equal arrays: it says whether an item may be null, and the
/// server shortens it for an empty array.
fn array(item: &TypeKind, item_oid: u32, value: &[u8]) -> Option<Vec<u8>> {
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
