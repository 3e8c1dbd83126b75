//! Rows as lines of text, made on several cores.

use arrow::{
    array::RecordBatch,
    datatypes::{Schema, SchemaRef},
};
use deltatap_core::{Result, Rows, tasks::in_parallel};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use crate::{
    csv,
    json::JsonRows,
    table::{self, TextTable},
};

/// Batches are cut into pieces of about this many values, so that each piece's text stays in the processor's cache.
const PIECE_VALUES: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Aligned text for people.
    Table,
    /// One JSON object a line.
    Json,
    /// Comma-separated values under a header. Nested values are JSON. Text that a spreadsheet would run as a formula
    /// gets a leading `'`, unless `raw`.
    Csv { raw: bool },
}

/// A [`Format`], together with what it has learnt from the first rows.
enum LineWriter {
    Table(TextTable),
    Json,
    Csv { raw: bool },
}

/// The header, if the format has one, and then the rows, in pieces of whole lines. With no rows there is a header only
/// if `schema` is given.
pub fn lines(rows: Rows, format: Format, schema: Option<SchemaRef>) -> BoxStream<'static, Result<Vec<u8>>> {
    let start = async move {
        let mut pieces = in_pieces(rows).fuse();
        // The first piece gives the schema. A table needs more of them, to measure its columns.
        let mut first = Vec::new();
        while (first.is_empty() || (format == Format::Table && !table::is_enough_to_measure(&first)))
            && let Some(piece) = pieces.try_next().await?
        {
            first.push(piece);
        }
        let Some(schema) = schema.or(first.first().map(RecordBatch::schema)) else {
            return Ok(stream::empty().boxed());
        };
        let (writer, header) = LineWriter::new(format, &schema, &first)?;
        let pieces = stream::iter(first).map(Ok).chain(pieces).boxed();
        Result::<_>::Ok(
            stream::iter([Ok(header)]).chain(in_parallel(pieces, move |piece| writer.lines(&piece))).boxed(),
        )
    };
    stream::once(start).try_flatten().boxed()
}

/// As [`lines`], for rows that are all at hand.
pub fn text(rows: &RecordBatch, format: Format) -> Result<Vec<u8>> {
    let (writer, header) = LineWriter::new(format, rows.schema_ref(), std::slice::from_ref(rows))?;
    Ok([header, writer.lines(rows)?].concat())
}

fn in_pieces(rows: Rows) -> Rows {
    let cut = |batch: RecordBatch| {
        let rows = batch.num_rows();
        let step = PIECE_VALUES.div_ceil(batch.num_columns().max(1));
        stream::iter((0..rows).step_by(step).map(move |first| Ok(batch.slice(first, step.min(rows - first)))))
    };
    rows.map_ok(cut).try_flatten().boxed()
}

impl LineWriter {
    /// Returns the writer and its header. `first` holds the rows that set a table's widths.
    fn new(format: Format, schema: &Schema, first: &[RecordBatch]) -> Result<(Self, Vec<u8>)> {
        Ok(match format {
            Format::Table => TextTable::measure(schema, first).map(|(table, header)| (Self::Table(table), header))?,
            Format::Json => (Self::Json, Vec::new()),
            Format::Csv { raw } => (Self::Csv { raw }, csv::header(schema, raw)),
        })
    }

    fn lines(&self, rows: &RecordBatch) -> Result<Vec<u8>> {
        // Guess 24 bytes a value, so that the buffer seldom has to grow.
        let mut out = Vec::with_capacity(rows.num_rows() * rows.num_columns() * 24);
        match self {
            Self::Table(table) => table.write_rows(rows, &mut out)?,
            Self::Csv { raw } => csv::write_rows(rows, *raw, &mut out)?,
            Self::Json => {
                let objects = JsonRows::new(rows)?;
                for row in 0..rows.num_rows() {
                    objects.write(row, &mut out);
                    out.push(b'\n');
                }
            }
        }
        Ok(out)
    }
}
