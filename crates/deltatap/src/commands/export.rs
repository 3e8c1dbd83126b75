//! What `read`, `changes` and `preview` share: the query, the limit and the format.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use clap::ValueEnum;
use deltatap_core::{Error, Result, Rows};
use deltatap_format::{Format, lines};
use deltatap_lake::single_file;
use deltatap_transform::sql::Query;
use futures::{StreamExt, TryStreamExt, stream};

use super::destination::{save, write_to};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ExportFormat {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Csv,
    Parquet,
}

#[derive(clap::Args)]
pub(super) struct Export {
    /// Only rows that meet this condition, in Spark's SQL
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Columns and expressions, with commas between
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    select: Vec<String>,
    #[command(flatten)]
    pub(super) output: Output,
}

#[derive(clap::Args)]
pub(super) struct Output {
    /// Stop after this many rows
    #[arg(long, value_name = "ROWS")]
    pub(super) limit: Option<u64>,
    /// Write to this file. It appears only once it is complete
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The output's format; json is one object a line [default: by the file's extension, or table]
    #[arg(long, ignore_case = true)]
    format: Option<ExportFormat>,
    /// In CSV, do not put a ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    raw: bool,
}

impl Export {
    pub(super) fn query(&self) -> Result<Query> {
        Query::parse(self.filter.as_deref(), &self.select)
    }
}

impl Output {
    /// Whether it is a text table on standard output.
    pub(super) fn is_for_people(&self) -> bool {
        self.output.is_none() && self.format.is_none_or(|format| format == ExportFormat::Table)
    }

    fn format(&self) -> Result<ExportFormat> {
        match (self.format, self.output.as_ref().and_then(|path| path.extension()?.to_str())) {
            (Some(format), _) => Ok(format),
            (None, None) => Ok(ExportFormat::Table),
            (None, Some(extension)) => ExportFormat::from_str(extension, true).map_err(|_| {
                Error::config(format!("deltatap does not write `.{extension}` files"))
                    .help("end the name in .csv, .json, .parquet or .txt, or add `--format`")
            }),
        }
    }

    pub(super) async fn write(&self, schema: SchemaRef, rows: Rows) -> Result<()> {
        let rows = first(self.limit.unwrap_or(u64::MAX), rows);
        let text = |rows, format| lines(rows, format, Some(schema.clone())).map_ok(Bytes::from).boxed();
        let chunks = match self.format()? {
            ExportFormat::Table => text(rows, Format::Table),
            ExportFormat::Json => text(rows, Format::Json),
            ExportFormat::Csv => text(rows, Format::Csv { raw: self.raw }),
            ExportFormat::Parquet => single_file(&schema, rows)?,
        };
        match &self.output {
            Some(path) => save(chunks, path).await,
            None if self.format()? == ExportFormat::Parquet && io::stdout().is_terminal() => {
                Err(Error::config("Parquet cannot be shown on a terminal").help("add `--output FILE`"))
            }
            None => write_to(chunks, io::stdout()).await,
        }
    }
}

/// The first `count` rows. Once it has them, it asks the source for no more.
fn first(count: u64, rows: Rows) -> Rows {
    let next = |(left, mut rows): (u64, Rows)| async move {
        let batch = if left > 0 { rows.try_next().await? } else { None };
        Ok(batch.map(|batch| {
            let taken = left.min(batch.num_rows() as u64);
            (batch.slice(0, taken as usize), (left - taken, rows))
        }))
    };
    stream::try_unfold((count, rows), next).boxed()
}
