//! Writes Arrow values as JSON, without rounding any.
//!
//! | Arrow | JSON |
//! |---|---|
//! | integers, decimals | a number with every digit |
//! | floats | the shortest number that reads back the same; `"NaN"`, `"Infinity"`, `"-Infinity"` |
//! | dates, timestamps | ISO 8601; an instant is in UTC and ends in `Z` |
//! | binary | base64 |
//! | structs, lists | objects, arrays |
//! | maps | objects, whose keys are the text of the map's keys |
//! | variants | the JSON that they hold, with their scalars as above |
//! | null | `null`, never left out |

use std::ops::Range;

use arrow::{
    array::{Array, ArrayAccessor, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch},
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::*,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use deltatap_core::{Result, change::is_constant, strict_cast};

use crate::{
    bytes,
    scalar::{self, float, needs_escape, quoted, write_json_string},
    variant,
};

/// Appends the value of the given row.
type Encode = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync>;

/// Writes the values of one array.
pub struct JsonValues {
    nulls: Option<NullBuffer>,
    encoding: Encoding,
}

enum Encoding {
    /// Writes JSON. If that is a string it has no escapes, so dropping its quotes gives the value as text.
    Plain(Encode),
    /// Has one function that writes JSON, and another that writes the bare text.
    Text { json: Encode, text: Encode },
}

/// Writes the rows of one batch as objects.
///
/// What all rows have in common is encoded once. In `{"id":7,"region":"eu"}`, if every region is `eu`, only the `7` is
/// encoded for each row.
pub struct JsonRows {
    /// What every row has: the names, the punctuation, and the values of columns that never vary.
    fixed: Vec<u8>,
    /// The other columns, each with the part of `fixed` that goes before it.
    members: Vec<(Range<usize>, JsonValues)>,
    /// The part of `fixed` that goes after the last of `members`.
    ending: Range<usize>,
}

impl JsonRows {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        Self::of(batch.schema_ref().fields(), batch.columns())
    }

    fn of(fields: &Fields, columns: &[ArrayRef]) -> Result<Self> {
        let mut fixed = vec![b'{'];
        let mut members = Vec::new();
        let mut used = 0;
        for (index, (field, column)) in fields.iter().zip(columns).enumerate() {
            fixed.extend((index > 0).then_some(b','));
            write_json_string(field.name(), &mut fixed);
            fixed.push(b':');
            let values = JsonValues::new(column).map_err(|error| error.about(format!("column `{}`", field.name())))?;
            if is_constant(column) {
                values.write(0, &mut fixed);
            } else {
                members.push((used..fixed.len(), values));
                used = fixed.len();
            }
        }
        fixed.push(b'}');
        let ending = used..fixed.len();
        // The padding lets `bytes::append` copy a whole block from anywhere in the text.
        fixed.extend([0; bytes::BLOCK]);
        Ok(Self { fixed, members, ending })
    }

    /// Appends one object, with no line end.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        for (label, values) in &self.members {
            bytes::append(&self.fixed, label.clone(), out);
            values.write(row, out);
        }
        bytes::append(&self.fixed, self.ending.clone(), out);
    }
}

impl JsonValues {
    pub fn new(array: &dyn Array) -> Result<Self> {
        Ok(Self { nulls: array.logical_nulls(), encoding: encoding(array)? })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends one value as JSON.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.encoding {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Encoding::Plain(json) | Encoding::Text { json, .. } => json(row, out),
        }
    }

    /// Appends one value as text: what would be a JSON string has no quotes or escapes.
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match &self.encoding {
            Encoding::Text { text, .. } if !self.is_null(row) => text(row, out),
            _ => {
                let start = out.len();
                self.write(row, out);
                if out[start] == b'"' {
                    out.pop();
                    out.remove(start);
                }
            }
        }
    }
}

fn encoding(array: &dyn Array) -> Result<Encoding> {
    let cast = |to: &DataType| strict_cast(array, to);
    Ok(match array.data_type() {
        DataType::Null => plain(|_, out| out.extend_from_slice(b"null")),
        DataType::Boolean => {
            let values = array.as_boolean().values().clone();
            plain(move |row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        DataType::Int8 => primitive::<Int8Type>(array, integer),
        DataType::Int16 => primitive::<Int16Type>(array, integer),
        DataType::Int32 => primitive::<Int32Type>(array, integer),
        DataType::Int64 => primitive::<Int64Type>(array, integer),
        DataType::UInt8 => primitive::<UInt8Type>(array, integer),
        DataType::UInt16 => primitive::<UInt16Type>(array, integer),
        DataType::UInt32 => primitive::<UInt32Type>(array, integer),
        DataType::UInt64 => primitive::<UInt64Type>(array, integer),
        DataType::Float16 => encoding(&cast(&DataType::Float32)?)?,
        DataType::Float32 => primitive::<Float32Type>(array, float),
        DataType::Float64 => primitive::<Float64Type>(array, float),
        &DataType::Decimal32(precision, scale) | &DataType::Decimal64(precision, scale) => {
            encoding(&cast(&DataType::Decimal128(precision, scale))?)?
        }
        &DataType::Decimal128(_, scale) => primitive::<Decimal128Type>(array, move |value, out| {
            scalar::decimal(itoa::Buffer::new().format(value), scale, out);
        }),
        &DataType::Decimal256(_, scale) => {
            primitive::<Decimal256Type>(array, move |value, out| scalar::decimal(&value.to_string(), scale, out))
        }
        DataType::Date32 => {
            primitive::<Date32Type>(array, |days, out| quoted(out, |out| scalar::date(days.into(), out)))
        }
        DataType::Date64 => encoding(&cast(&DataType::Date32)?)?,
        DataType::Timestamp(unit, zone) => {
            let unit = *unit;
            let is_instant = zone.is_some();
            let ticks = cast(&DataType::Int64)?.as_primitive::<Int64Type>().values().clone();
            unescaped(move |row, out| {
                scalar::timestamp(ticks[row], unit, out);
                if is_instant {
                    out.push(b'Z');
                }
            })
        }
        DataType::Utf8 if !bytes::contains(bytes::all_of(array.as_string()), needs_escape) => {
            let (offsets, values, _) = array.as_string::<i32>().clone().into_parts();
            unescaped(move |row, out| bytes::append(&values, offsets[row] as usize..offsets[row + 1] as usize, out))
        }
        DataType::Utf8 => text(array.as_string::<i32>()),
        DataType::LargeUtf8 => text(array.as_string::<i64>()),
        DataType::Utf8View => text(array.as_string_view()),
        DataType::Binary => binary(array.as_binary::<i32>()),
        DataType::LargeBinary => binary(array.as_binary::<i64>()),
        DataType::BinaryView => binary(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => binary(array.as_fixed_size_binary()),
        data_type if deltatap_variant::is_variant(data_type) => {
            let documents = variant::to_json(array)?;
            // A variant keeps its quotes even as text. Otherwise the string "1" would look like the number 1.
            let write = move |row: usize, out: &mut Vec<u8>| out.extend_from_slice(documents.value(row));
            Encoding::Text { json: Box::new(write.clone()), text: Box::new(write) }
        }
        DataType::Struct(fields) => {
            let members = JsonRows::of(fields, array.as_struct().columns())?;
            plain(move |row, out| members.write(row, out))
        }
        DataType::List(_) => list::<i32>(array)?,
        DataType::LargeList(_) => list::<i64>(array)?,
        DataType::FixedSizeList(item, _) | DataType::ListView(item) | DataType::LargeListView(item) => {
            encoding(&cast(&DataType::LargeList(item.clone()))?)?
        }
        DataType::Map(..) => map(array)?,
        DataType::Dictionary(_, values) => encoding(&cast(values)?)?,
        DataType::RunEndEncoded(_, values) => encoding(&cast(values.data_type())?)?,
        DataType::Time32(_)
        | DataType::Time64(_)
        | DataType::Duration(_)
        | DataType::Interval(_)
        | DataType::Union(..) => encoding(&cast(&DataType::Utf8)?)?,
    })
}

fn plain(encode: impl Fn(usize, &mut Vec<u8>) + Send + Sync + 'static) -> Encoding {
    Encoding::Plain(Box::new(encode))
}

fn primitive<T: ArrowPrimitiveType>(
    array: &dyn Array,
    encode: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'static,
) -> Encoding {
    let values = array.as_primitive::<T>().values().clone();
    plain(move |row, out| encode(values[row], out))
}

fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// For text that has nothing to escape.
fn unescaped(text: impl Fn(usize, &mut Vec<u8>) + Clone + Send + Sync + 'static) -> Encoding {
    let inside = text.clone();
    Encoding::Text { json: Box::new(move |row, out| quoted(out, |out| inside(row, out))), text: Box::new(text) }
}

fn text<A: Clone + Send + Sync + 'static>(array: &A) -> Encoding
where
    for<'a> &'a A: ArrayAccessor<Item = &'a str>,
{
    let for_json = array.clone();
    let for_text = array.clone();
    Encoding::Text {
        json: Box::new(move |row, out| write_json_string((&for_json).value(row), out)),
        text: Box::new(move |row, out| out.extend_from_slice((&for_text).value(row).as_bytes())),
    }
}

fn binary<A: Clone + Send + Sync + 'static>(array: &A) -> Encoding
where
    for<'a> &'a A: ArrayAccessor<Item = &'a [u8]>,
{
    let array = array.clone();
    plain(move |row, out| {
        quoted(out, |out| {
            let bytes = (&array).value(row);
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made for the padded text");
        });
    })
}

fn list<O: OffsetSizeTrait>(array: &dyn Array) -> Result<Encoding> {
    let lists = array.as_list::<O>();
    let items = JsonValues::new(lists.values())?;
    Ok(sequence(lists.offsets().clone(), *b"[]", move |item, out| items.write(item, out)))
}

fn map(array: &dyn Array) -> Result<Encoding> {
    let maps = array.as_map();
    let keys = JsonValues::new(maps.keys())?;
    let values = JsonValues::new(maps.values())?;
    Ok(sequence(maps.offsets().clone(), *b"{}", move |entry, out| {
        let start = out.len();
        keys.write(entry, out);
        // A JSON key must be a string, so any other key is turned into one.
        match out[start] {
            b'"' => {}
            b'{' | b'[' => write_json_string(&String::from_utf8_lossy(&out.split_off(start)), out),
            _ => {
                out.insert(start, b'"');
                out.push(b'"');
            }
        }
        out.push(b':');
        values.write(entry, out);
    }))
}

fn sequence<O: OffsetSizeTrait>(
    offsets: OffsetBuffer<O>,
    [open, close]: [u8; 2],
    encode: impl Fn(usize, &mut Vec<u8>) + Send + Sync + 'static,
) -> Encoding {
    plain(move |row, out| {
        let items: Range<usize> = offsets[row].as_usize()..offsets[row + 1].as_usize();
        out.push(open);
        for item in items.clone() {
            if item > items.start {
                out.push(b',');
            }
            encode(item, out);
        }
        out.push(close);
    })
}
