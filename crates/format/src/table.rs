//! Aligned text for people. The first rows set the widths; a longer value later pushes its line out and is never cut.

use arrow::{array::RecordBatch, datatypes::Schema};
use deltatap_core::Result;
use unicode_width::UnicodeWidthStr;

use crate::{json::JsonValues, terminal::printable};

const MEASURED_ROWS: usize = 1000;
const MEASURED_BYTES: usize = 1 << 20;
/// No column is padded to more than this, so that one long value does not stretch every line.
const WIDEST: usize = 60;

pub(crate) struct TextTable {
    columns: Vec<ColumnStyle>,
}

struct ColumnStyle {
    width: usize,
    to_the_right: bool,
}

pub(crate) fn is_enough_to_measure(first: &[RecordBatch]) -> bool {
    first.iter().map(RecordBatch::num_rows).sum::<usize>() >= MEASURED_ROWS
        || first.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() >= MEASURED_BYTES
}

/// Calls `take` with the cells of each row.
fn each_line(rows: &RecordBatch, mut take: impl FnMut(&[String])) -> Result<()> {
    let columns: Vec<_> = rows.columns().iter().map(|column| JsonValues::new(column)).collect::<Result<_>>()?;
    let mut cells = vec![String::new(); columns.len()];
    let mut text = Vec::new();
    for row in 0..rows.num_rows() {
        for (cell, values) in cells.iter_mut().zip(&columns) {
            text.clear();
            values.write_text(row, &mut text);
            cell.clear();
            cell.push_str(&printable(&String::from_utf8_lossy(&text)));
        }
        take(&cells);
    }
    Ok(())
}

impl TextTable {
    /// Sets the widths from the `first` rows. Returns the table and its header.
    pub(crate) fn measure(schema: &Schema, first: &[RecordBatch]) -> Result<(Self, Vec<u8>)> {
        let fields = schema.fields().iter();
        let names: Vec<_> = fields.clone().map(|field| printable(field.name()).into_owned()).collect();
        let columns =
            fields.map(|field| ColumnStyle { width: 0, to_the_right: field.data_type().is_numeric() }).collect();
        let mut table = Self { columns };
        table.widen(&names);
        for rows in first {
            each_line(&rows.slice(0, rows.num_rows().min(MEASURED_ROWS)), |cells| table.widen(cells))?;
        }
        let rule: Vec<_> = table.columns.iter().map(|column| "-".repeat(column.width)).collect();
        let mut header = Vec::new();
        table.write_line(&names, &mut header);
        table.write_line(&rule, &mut header);
        Ok((table, header))
    }

    pub(crate) fn write_rows(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        each_line(rows, |cells| self.write_line(cells, out))
    }

    fn widen(&mut self, cells: &[String]) {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.width = column.width.max(cell.width().min(WIDEST));
        }
    }

    fn write_line(&self, cells: &[String], out: &mut Vec<u8>) {
        // Spaces are written only before a cell, so that no line is padded after its last one.
        let mut pending_spaces = 0;
        for (cell, column) in cells.iter().zip(&self.columns) {
            let padding = column.width.saturating_sub(cell.width());
            let (before, after) = if column.to_the_right { (padding, 0) } else { (0, padding) };
            out.resize(out.len() + pending_spaces + before, b' ');
            out.extend_from_slice(cell.as_bytes());
            pending_spaces = after + 2;
        }
        out.push(b'\n');
    }
}
