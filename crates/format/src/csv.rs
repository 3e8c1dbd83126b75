//! CSV as in RFC 4180, with `\n` line ends. A null is an empty field, and empty text is `""`.

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    datatypes::{DataType, Schema},
};
use deltatap_core::Result;

use crate::{bytes, json::JsonValues};

pub(crate) fn header(schema: &Schema, raw: bool) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, field) in schema.fields().iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let start = out.len();
        out.extend_from_slice(field.name().as_bytes());
        protect(start, !raw, &mut out);
    }
    out.push(b'\n');
    out
}

pub(crate) fn write_rows(batch: &RecordBatch, raw: bool, out: &mut Vec<u8>) -> Result<()> {
    let columns = batch.columns().iter().map(|column| Ok((JsonValues::new(column)?, may_need_protecting(column))));
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    for row in 0..batch.num_rows() {
        let line = out.len();
        for (index, (values, is_suspect)) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if !values.is_null(row) {
                let start = out.len();
                values.write_text(row, out);
                if *is_suspect {
                    protect(start, !raw, out);
                }
            }
        }
        // Most readers skip a blank line, which would lose the row.
        if out.len() == line {
            out.extend_from_slice(b"\"\"");
        }
        out.push(b'\n');
    }
    Ok(())
}

/// Whether any value of the column may need [`protect`]. Most text does not, and one pass over the column shows that.
fn may_need_protecting(column: &ArrayRef) -> bool {
    let Some(strings) = column.as_string_opt::<i32>() else { return is_free_text(column.data_type()) };
    let starts_plainly = |text: &str| text.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric);
    bytes::contains(bytes::all_of(strings), is_special) || !strings.iter().flatten().all(starts_plainly)
}

/// Whether a field with this byte needs quotes. `;` and tab count, because spreadsheets in many locales split on them,
/// and a formula could begin after the split.
fn is_special(byte: u8) -> bool {
    (byte == b',') | (byte == b'"') | (byte == b'\n') | (byte == b'\r') | (byte == b';') | (byte == b'\t')
}

/// Whether the type's text may need quotes or pass for a formula. A negative number does not.
fn is_free_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_free_text(values),
        other => !(other.is_numeric() || other.is_temporal()),
    }
}

/// Quotes the field at `out[start..]` if it would not read back as the same text. With `disarm_formulas`, it also puts
/// a `'` before a formula.
fn protect(start: usize, disarm_formulas: bool, out: &mut Vec<u8>) {
    if disarm_formulas && is_formula(&out[start..]) {
        out.insert(start, b'\'');
    }
    if out.len() > start && !bytes::contains(&out[start..], is_special) {
        return;
    }
    let end = out.len();
    out.push(b'"');
    for at in start..end {
        if out[at] == b'"' {
            out.push(b'"');
        }
        out.push(out[at]);
    }
    out.push(b'"');
    out.drain(start..end);
}

fn is_formula(field: &[u8]) -> bool {
    matches!(field, [b'\t' | b'\r', ..]) || matches!(field.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..])
}
