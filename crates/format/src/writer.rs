//! One streaming writer for every format.

use std::{io, str::FromStr};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use parquet::{arrow::ArrowWriter, basic::Compression, errors::ParquetError, file::properties::WriterProperties};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{JsonRows, csv, table::Table};

/// A Parquet row group stays in memory until it is this large.
const ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Aligned text for people.
    Table,
    /// One JSON object a line.
    Json,
    /// Comma-separated values under a header. Nested values are JSON.
    Csv,
    /// One Parquet file.
    Parquet,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "table" => Ok(Self::Table),
            "json" => Ok(Self::Json),
            "csv" => Ok(Self::Csv),
            "parquet" => Ok(Self::Parquet),
            _ => Err("expected `table`, `json`, `csv` or `parquet`".into()),
        }
    }
}

/// Writes batches in bounded memory. Text reaches `out` as whole lines, in large writes, so `out` needs no buffer.
///
/// Errors are `out`'s own, so that a caller can tell a closed pipe from a full disk.
pub struct RowWriter<W: io::Write + Send>(Output<W>);

enum Output<W: io::Write + Send> {
    Text { out: W, lines: Vec<u8>, layout: Layout },
    Parquet(Box<ArrowWriter<W>>),
}

enum Layout {
    Table(Table),
    Json,
    Csv { raw: bool },
}

impl<W: io::Write + Send> RowWriter<W> {
    /// In CSV, text that a spreadsheet would run as a formula gets a leading `'`, unless `raw`.
    pub fn new(out: W, format: Format, schema: SchemaRef, raw: bool) -> io::Result<Self> {
        let mut lines = Vec::new();
        let layout = match format {
            Format::Table => Layout::Table(Table::new(&schema)),
            Format::Json => Layout::Json,
            Format::Csv => {
                csv::write_header(&schema, raw, &mut lines);
                Layout::Csv { raw }
            }
            Format::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(out, schema, Some(properties)).map_err(to_io)?;
                return Ok(Self(Output::Parquet(Box::new(writer))));
            }
        };
        Ok(Self(Output::Text { out, lines, layout }))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match &mut self.0 {
            Output::Text { out, lines, layout } => {
                layout.write_rows(batch, lines).map_err(io::Error::other)?;
                out.write_all(lines)?;
                lines.clear();
            }
            Output::Parquet(writer) => {
                writer.write(batch).map_err(to_io)?;
                if writer.memory_size() >= ROW_GROUP_BYTES {
                    writer.flush().map_err(to_io)?;
                }
            }
        }
        Ok(())
    }

    /// The destination, for a caller that collects text in memory and takes it away between batches.
    pub fn get_mut(&mut self) -> &mut W {
        match &mut self.0 {
            Output::Text { out, .. } => out,
            Output::Parquet(writer) => writer.inner_mut(),
        }
    }

    /// Ends the output and flushes it. With no rows it is a header, no JSON lines, or a Parquet file with a schema.
    pub fn finish(self) -> io::Result<W> {
        let mut out = match self.0 {
            Output::Text { mut out, mut lines, layout } => {
                if let Layout::Table(mut table) = layout {
                    table.release(&mut lines);
                }
                out.write_all(&lines)?;
                out
            }
            Output::Parquet(mut writer) => {
                // Unlike `into_inner`, this keeps the kind of an error in the last write.
                writer.flush().map_err(to_io)?;
                writer.sync()?;
                writer.into_inner().map_err(to_io)?
            }
        };
        out.flush()?;
        Ok(out)
    }
}

impl Layout {
    fn write_rows(&mut self, batch: &RecordBatch, lines: &mut Vec<u8>) -> deltatap_core::Result<()> {
        match self {
            Self::Table(table) => table.write_rows(batch, lines),
            Self::Csv { raw } => csv::write_rows(batch, *raw, lines),
            Self::Json => {
                let rows = JsonRows::new(batch)?;
                for row in 0..batch.num_rows() {
                    rows.write(row, lines);
                    lines.push(b'\n');
                }
                Ok(())
            }
        }
    }
}

fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}
