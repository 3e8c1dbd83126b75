//! What `read` and `changes` share: the query, the limit, and where the rows go.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use deltatap_core::{Error, Result, Rows};
use deltatap_format::{Format, RowWriter};
use deltatap_transform::sql::Query;
use futures::TryStreamExt;
use tempfile::TempPath;
use tokio::sync::mpsc;

use super::output::unless_closed;

const BATCHES_AHEAD: usize = 4;

#[derive(clap::Args)]
pub(super) struct Export {
    /// Only rows that meet this condition, in Spark's SQL
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Columns and expressions, with commas between
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    select: Vec<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "ROWS")]
    pub(super) limit: Option<u64>,
    /// Write this file, which appears only once it is whole
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// table, json (one object a line), csv or parquet [default: by the file's extension, or table]
    #[arg(long)]
    format: Option<Format>,
    /// In CSV, leave text that a spreadsheet would run as a formula as it is
    #[arg(long)]
    raw: bool,
}

impl Export {
    pub(super) fn query(&self) -> Result<Query> {
        Query::parse(self.filter.as_deref(), &self.select)
    }

    fn format(&self) -> Format {
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let implied = extension.and_then(|name| match name.to_lowercase().as_str() {
            "jsonl" | "ndjson" => Some(Format::Json),
            other => other.parse().ok(),
        });
        self.format.or(implied).unwrap_or(Format::Table)
    }

    pub(super) async fn write(&self, schema: SchemaRef, mut rows: Rows) -> Result<()> {
        let (out, draft) = self.open()?;
        let (format, raw) = (self.format(), self.raw);
        let (sender, mut batches) = mpsc::channel::<RecordBatch>(BATCHES_AHEAD);
        let writing = tokio::task::spawn_blocking(move || {
            let mut writer = RowWriter::new(out, format, schema, raw)?;
            std::iter::from_fn(|| batches.blocking_recv()).try_for_each(|batch| writer.write(&batch))?;
            writer.finish().map(drop)
        });
        let mut left = self.limit.unwrap_or(u64::MAX);
        while left > 0
            && let Some(batch) = rows.try_next().await?
        {
            let wanted = left.min(batch.num_rows() as u64);
            left -= wanted;
            if sender.send(batch.slice(0, wanted as usize)).await.is_err() {
                break;
            }
        }
        drop((sender, rows));
        unless_closed(writing.await.map_err(io::Error::other).flatten())?;
        let Some((draft, path)) = draft.zip(self.output.as_ref()) else { return Ok(()) };
        draft.persist(path).map_err(|failure| unwritable(path, failure.error))
    }

    /// A regular file is written under another name first, so that a failure leaves what was there.
    fn open(&self) -> Result<(Box<dyn Write + Send>, Option<TempPath>)> {
        let Some(path) = &self.output else {
            if self.format() == Format::Parquet && io::IsTerminal::is_terminal(&io::stdout()) {
                return Err(Error::config("Parquet cannot be shown on a terminal").help("add `--output FILE`"));
            }
            return Ok((Box::new(io::stdout()), None));
        };
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Ok((Box::new(File::create(path).map_err(|cause| unwritable(path, cause))?), None));
        }
        let folder = path.parent().unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().make_in(folder, |name| File::create_new(name));
        let (file, draft) = draft.map_err(|cause| unwritable(path, cause))?.into_parts();
        Ok((Box::new(file), Some(draft)))
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::failed(format!("cannot write {}", path.display())).caused_by(cause).help("name a file in a writable folder")
}
