//! CSV as in RFC 4180, with `\n` line ends. A null is an empty field, and empty text is `""`.

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Schema},
};
use deltatap_core::Result;

use crate::JsonValues;

pub(crate) fn write_header(schema: &Schema, raw: bool, out: &mut Vec<u8>) {
    for (index, field) in schema.fields().iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let start = out.len();
        out.extend_from_slice(field.name().as_bytes());
        protect(start, !raw, out);
    }
    out.push(b'\n');
}

pub(crate) fn write_rows(batch: &RecordBatch, raw: bool, out: &mut Vec<u8>) -> Result<()> {
    let columns = batch.columns().iter().map(|column| Ok((JsonValues::new(column)?, column.data_type())));
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    let kinds: Vec<_> = columns.iter().map(|(_, data_type)| is_free_text(data_type)).collect();
    for row in 0..batch.num_rows() {
        let line = out.len();
        for (index, ((values, _), &free_text)) in columns.iter().zip(&kinds).enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if !values.is_null(row) {
                let start = out.len();
                values.write_text(row, out);
                if free_text {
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

/// Whether the type's text may need quotes or pass for a formula. A negative number does not.
fn is_free_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_free_text(values),
        other => !(other.is_numeric() || other.is_temporal()),
    }
}

/// Makes the field that begins at `start` read back as the same text.
fn protect(start: usize, disarm_formulas: bool, out: &mut Vec<u8>) {
    if disarm_formulas && is_formula(&out[start..]) {
        out.insert(start, b'\'');
    }
    // Spreadsheets in many locales split on `;` or tab, after which a formula could begin.
    let special = |byte: &u8| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t');
    if out.len() > start && !out[start..].iter().any(special) {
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
