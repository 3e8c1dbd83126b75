//! What `read` and `changes` share: the query, the limit, and where the rows go.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use clap::ValueEnum;
use deltatap_core::{Error, Result, Rows, tasks::blocking};
use deltatap_format::{Format as Text, lines};
use deltatap_lake::single_file;
use deltatap_transform::sql::Query;
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempPath;
use tokio::sync::mpsc;

use super::output::unless_closed;

const PIECES_AHEAD: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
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
    /// Stop after this many rows
    #[arg(long, value_name = "ROWS")]
    pub(super) limit: Option<u64>,
    /// Write this file, which appears only once it is whole
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// json is one object a line [default: by the file's extension, or table]
    #[arg(long, ignore_case = true)]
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
        self.format.or(extension.and_then(|name| Format::from_str(name, true).ok())).unwrap_or(Format::Table)
    }

    pub(super) async fn write(&self, schema: SchemaRef, rows: Rows) -> Result<()> {
        let rows = first(self.limit.unwrap_or(u64::MAX), rows);
        let text = |rows, format| lines(rows, format, Some(schema.clone())).map_ok(Bytes::from).boxed();
        let mut pieces = match self.format() {
            Format::Table => text(rows, Text::Table),
            Format::Json => text(rows, Text::Json),
            Format::Csv => text(rows, Text::Csv { raw: self.raw }),
            Format::Parquet => single_file(&schema, rows)?,
        };
        let (mut out, draft) = self.open()?;
        let (sender, mut queue) = mpsc::channel::<Bytes>(PIECES_AHEAD);
        let writing = blocking(move || {
            let written = std::iter::from_fn(|| queue.blocking_recv()).try_for_each(|piece| out.write_all(&piece));
            unless_closed(written.and_then(|()| out.flush()))
        });
        while let Some(piece) = pieces.try_next().await?
            && sender.send(piece).await.is_ok()
        {}
        drop((sender, pieces));
        writing.await?;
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

/// Asks for no more rows once it has `count`.
fn first(count: u64, rows: Rows) -> Rows {
    let next = |(left, mut rows): (u64, Rows)| async move {
        let batch = if left > 0 { rows.try_next().await? } else { None };
        Ok(batch.map(|batch| {
            let wanted = left.min(batch.num_rows() as u64);
            (batch.slice(0, wanted as usize), (left - wanted, rows))
        }))
    };
    stream::try_unfold((count, rows), next).boxed()
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::failed(format!("cannot write {}", path.display())).caused_by(cause).help("name a file in a writable folder")
}
