//! Reads the binary form, as Parquet's "Variant Binary Encoding" lays it out.

use chrono::NaiveDate;
use parquet_variant::EMPTY_VARIANT_METADATA;

use crate::{
    error::{Result, malformed},
    header::{ARRAY, LARGE_ARRAY, LARGE_OBJECT, OBJECT, VERSION},
    value::{Scalar, Value},
};

/// The limit on nesting. Everything that handles a variant recurses, so this protects the stack.
pub const DEEPEST: usize = 256;

/// The header bytes of the two scalars that [`scalar`] has to check itself.
const DATE: u8 = 11 << 2;
const UUID: u8 = 20 << 2;

/// Reads the values that go with one `metadata` buffer.
pub(crate) struct Decoder<'a> {
    name_offsets: Numbers<'a>,
    names: &'a [u8],
}

/// Unsigned little-endian numbers of one width.
#[derive(Clone, Copy)]
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Numbers<'a> {
    /// Takes `count` numbers off the front of `rest`.
    fn take(rest: &mut &'a [u8], count: usize, width: usize) -> Result<Self> {
        let bytes = rest.split_off(..count.saturating_mul(width)).ok_or_else(cut_short)?;
        Ok(Self { bytes, width })
    }

    fn get(self, index: usize) -> Result<usize> {
        let bytes = self.bytes.chunks_exact(self.width).nth(index).ok_or_else(cut_short)?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }
}

/// Reads one variant that is not shredded.
pub fn decode<'a>(metadata: &'a [u8], value: &'a [u8]) -> Result<Value<'a>> {
    Decoder::new(metadata)?.decode(value)
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(metadata: &'a [u8]) -> Result<Self> {
        let (header, mut rest) = metadata.split_first().ok_or_else(cut_short)?;
        if header & 0b1111 != VERSION {
            return Err(malformed("is of a version that deltatap does not know"));
        }
        let width = width(header >> 6);
        let count = Numbers::take(&mut rest, 1, width)?.get(0)?;
        let name_offsets = Numbers::take(&mut rest, count + 1, width)?;
        Ok(Self { name_offsets, names: rest })
    }

    pub(crate) fn decode(&self, value: &'a [u8]) -> Result<Value<'a>> {
        self.value(value, 0, &mut value.len())
    }

    fn name(&self, id: usize) -> Result<&'a str> {
        let range = self.name_offsets.get(id)?..self.name_offsets.get(id + 1)?;
        str::from_utf8(self.names.get(range).ok_or_else(cut_short)?)
            .map_err(|_| malformed("has a name that is not UTF-8"))
    }

    /// `bytes_left` starts at the buffer's length, and each value uses up one. A sound value takes at least a byte, so
    /// running out means that several offsets point at the same bytes. A small buffer could then decode to a huge tree.
    fn value(&self, bytes: &'a [u8], depth: usize, bytes_left: &mut usize) -> Result<Value<'a>> {
        let (header, mut rest) = bytes.split_first().ok_or_else(cut_short)?;
        *bytes_left = bytes_left.checked_sub(1).ok_or_else(|| malformed("has values that overlap"))?;
        if depth > DEEPEST {
            return Err(malformed(&format!("nests more than {DEEPEST} levels deep")));
        }
        let kind = header & 0b11;
        let is_large = match kind {
            OBJECT => header & LARGE_OBJECT != 0,
            ARRAY => header & LARGE_ARRAY != 0,
            _ => return scalar(bytes).map(Value::Scalar),
        };
        let count = Numbers::take(&mut rest, 1, if is_large { 4 } else { 1 })?.get(0)?;
        let name_ids = Numbers::take(&mut rest, if kind == OBJECT { count } else { 0 }, width(header >> 4))?;
        let offsets = Numbers::take(&mut rest, count + 1, width(header >> 2))?;
        let mut items = Vec::with_capacity(count);
        for index in 0..count {
            let item = rest.get(offsets.get(index)?..).ok_or_else(cut_short)?;
            items.push(self.value(item, depth + 1, bytes_left)?);
        }
        if kind == ARRAY {
            return Ok(Value::Array(items));
        }
        let named = |(index, item)| Ok((self.name(name_ids.get(index)?)?, item));
        items.into_iter().enumerate().map(named).collect::<Result<_>>().map(Value::object)
    }
}

/// A header gives a width of 1 to 4 bytes in two bits.
fn width(bits: u8) -> usize {
    usize::from(bits & 0b11) + 1
}

fn scalar(bytes: &[u8]) -> Result<Scalar<'_, '_>> {
    // The library panics on a date that is out of range, and on a short UUID.
    match *bytes {
        [DATE, a, b, c, d, ..] => date(i32::from_le_bytes([a, b, c, d])),
        [UUID, ref rest @ ..] if rest.len() < 16 => Err(cut_short()),
        _ => Scalar::try_new_with_metadata(EMPTY_VARIANT_METADATA, bytes),
    }
}

pub(crate) fn date<'a>(days: i32) -> Result<Scalar<'a, 'a>> {
    NaiveDate::from_epoch_days(days).map(Scalar::Date).ok_or_else(|| malformed("has a date that is out of range"))
}

fn cut_short() -> arrow::error::ArrowError {
    malformed("is cut short")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encode::encode;

    /// Lists the names `b` and ``, unsorted.
    const METADATA: &[u8] = &[1, 2, 0, 1, 1, b'b'];
    /// `{"": [true], "b": 7}`
    const VALUE: &[u8] = &[2, 2, 1, 0, 2, 0, 7, 12, 7, 3, 1, 0, 1, 4];

    #[test]
    fn an_object_may_have_an_empty_name() {
        let list = Value::Array(vec![Value::Scalar(Scalar::BooleanTrue)]);
        let expected = Value::Object(vec![("", list), ("b", Value::Scalar(Scalar::Int8(7)))]);
        assert_eq!(Decoder::new(METADATA).unwrap().decode(VALUE).unwrap(), expected);
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let decoder = Decoder::new(METADATA).unwrap();
        for length in 0..VALUE.len() {
            assert!(decoder.decode(&VALUE[..length]).is_err(), "{length}");
            for byte in 0..=u8::MAX {
                let changed = [&VALUE[..length], &[byte], &VALUE[length + 1..]].concat();
                _ = Decoder::new(METADATA).unwrap().decode(&changed);
            }
        }
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth: usize| [[3, 1, 0, 0].repeat(depth), vec![0]].concat();
        let deepest = nested(DEEPEST);
        let too_deep = nested(100_000);
        let decoder = Decoder::new(METADATA).unwrap();
        assert!(encode(&decoder.decode(&deepest).unwrap()).is_ok());
        assert!(decoder.decode(&too_deep).unwrap_err().to_string().contains("levels deep"));
    }
}
