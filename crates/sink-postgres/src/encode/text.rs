//! Encodes text, JSON and UUIDs.

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::DataType,
};
use deltatap_core::{Error, Result, strict_cast};
use deltatap_format::JsonValues;
use uuid::Uuid;

use super::column::EncodedColumn;
use crate::error::misfit;

const JSONB_VERSION: u8 = 1;

/// Refuses text that has a NUL, or more than `longest` characters.
pub(super) fn checked(text: EncodedColumn, longest: Option<usize>) -> Result<EncodedColumn> {
    if text.any_bytes(|bytes| bytes.contains(&0)) {
        return Err(has_nul());
    }
    let characters = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
    if longest.is_some_and(|longest| text.any_bytes(|bytes| characters(bytes) > longest)) {
        return Err(misfit("is too long"));
    }
    Ok(text)
}

/// Renders values of other types as text.
pub(super) fn rendered(array: &ArrayRef) -> Result<EncodedColumn> {
    let values = JsonValues::new(array)?;
    EncodedColumn::build(array, |row, out| {
        values.write_text(row, out);
        Ok(())
    })
}

/// Text is taken to be JSON already, which the server checks. Anything else is written as JSON.
pub(super) fn json(array: &ArrayRef, is_text: bool, binary: bool) -> Result<EncodedColumn> {
    let values = JsonValues::new(array)?;
    EncodedColumn::build(array, |row, out| {
        out.extend(binary.then_some(JSONB_VERSION));
        let start = out.len();
        if is_text {
            values.write_text(row, out)
        } else {
            values.write(row, out)
        }
        if binary && escapes_nul(&out[start..]) { Err(has_nul()) } else { Ok(()) }
    })
}

fn escapes_nul(mut json: &[u8]) -> bool {
    while let Some(backslash) = json.iter().position(|&byte| byte == b'\\') {
        if json[backslash..].starts_with(br"\u0000") {
            return true;
        }
        json = json.get(backslash + 2..).unwrap_or_default();
    }
    false
}

pub(super) fn uuid(array: &ArrayRef) -> Result<EncodedColumn> {
    let text = strict_cast(array, &DataType::LargeUtf8)?;
    let text = text.as_string::<i64>();
    EncodedColumn::build(array, |row, out| {
        out.extend_from_slice(Uuid::try_parse(text.value(row)).map_err(|_| misfit("is not a UUID"))?.as_bytes());
        Ok(())
    })
}

fn has_nul() -> Error {
    misfit("has a NUL character, which Postgres cannot store in text or jsonb")
}
