//! Aligned text for people. The first rows set the widths; a longer value later pushes its line out and is never cut.

use std::borrow::Cow;

use arrow::{array::RecordBatch, datatypes::Schema};
use deltatap_core::Result;
use unicode_width::UnicodeWidthStr;

use crate::JsonValues;

const MEASURED_ROWS: usize = 1000;
const MEASURED_BYTES: usize = 1 << 20;
/// One long value does not pad every other line beyond this.
const WIDEST: usize = 60;

/// Escapes the characters with which text could move a terminal's cursor, or reorder what it shows.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        if acts(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

pub(crate) struct Table {
    columns: Vec<Column>,
    /// The header and the first rows, until they have been measured.
    held: Option<Vec<Vec<String>>>,
    held_bytes: usize,
}

struct Column {
    width: usize,
    to_the_right: bool,
}

impl Table {
    pub(crate) fn new(schema: &Schema) -> Self {
        let fields = schema.fields().iter();
        let header = fields.clone().map(|field| printable(field.name()).into_owned()).collect();
        let columns = fields.map(|field| Column { width: 0, to_the_right: field.data_type().is_numeric() }).collect();
        Self { columns, held: Some(vec![header]), held_bytes: 0 }
    }

    pub(crate) fn write_rows(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns: Vec<_> = batch.columns().iter().map(|column| JsonValues::new(column)).collect::<Result<_>>()?;
        let mut cells = vec![String::new(); columns.len()];
        let mut text = Vec::new();
        for row in 0..batch.num_rows() {
            for (cell, values) in cells.iter_mut().zip(&columns) {
                text.clear();
                values.write_text(row, &mut text);
                cell.clear();
                cell.push_str(&printable(&String::from_utf8_lossy(&text)));
            }
            let Some(held) = &mut self.held else {
                self.write_line(&cells, out);
                continue;
            };
            self.held_bytes += cells.iter().map(|cell| cell.len() + size_of::<String>()).sum::<usize>();
            held.push(cells.clone());
            if held.len() > MEASURED_ROWS || self.held_bytes > MEASURED_BYTES {
                self.release(out);
            }
        }
        Ok(())
    }

    /// Fixes the widths and writes the lines that were held back.
    pub(crate) fn release(&mut self, out: &mut Vec<u8>) {
        let Some(held) = self.held.take() else { return };
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.width = held.iter().map(|line| line[index].width()).fold(0, usize::max).min(WIDEST);
        }
        let rule: Vec<_> = self.columns.iter().map(|column| "-".repeat(column.width)).collect();
        for line in [&held[0], &rule].into_iter().chain(&held[1..]) {
            self.write_line(line, out);
        }
    }

    fn write_line(&self, cells: &[String], out: &mut Vec<u8>) {
        let mut owed = 0;
        for (cell, column) in cells.iter().zip(&self.columns) {
            let padding = column.width.saturating_sub(cell.width());
            let (before, after) = if column.to_the_right { (padding, 0) } else { (0, padding) };
            out.resize(out.len() + owed + before, b' ');
            out.extend_from_slice(cell.as_bytes());
            owed = after + 2;
        }
        out.push(b'\n');
    }
}
