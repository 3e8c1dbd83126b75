//! deltatap with one more sink, `type: jsonl`, which delivers to one JSON Lines file exactly once.
//!
//! The file's first line holds the progress, and the rows follow. A commit writes a whole new file and renames it into
//! place, so rows and progress change together. That suits small tables only.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use async_trait::async_trait;
use deltatap_core::{Appender, AppenderState, Context, Error, MicroBatch, ProgressUpdate, Result, Sink, SinkFactory};
use deltatap_format::{Format, text};
use futures::TryStreamExt;
use tokio::task::block_in_place;

fn main() -> ExitCode {
    deltatap::main(deltatap::Registry::default().with_sink(JsonlFactory))
}

/// Writes rows to one JSON Lines file, exactly once.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Jsonl {
    /// The file. Its folder must exist.
    path: PathBuf,
}

struct JsonlFactory;

impl SinkFactory for JsonlFactory {
    const KIND: &'static str = "jsonl";
    type Config = Jsonl;

    fn build(&self, config: Jsonl, context: &Context) -> Result<Arc<dyn Sink>> {
        Ok(Jsonl { path: context.path(config.path) }.into_sink())
    }
}

#[async_trait]
impl Appender for Jsonl {
    /// A file with no name, so that a crash leaves nothing behind.
    type StagedRows = File;

    fn target(&self) -> String {
        self.path.display().to_string()
    }

    async fn inspect(&self) -> Result<AppenderState> {
        let state = block_in_place(|| {
            let (progress, mut rows) = self.read()?;
            Ok(AppenderState { progress, has_rows: !rows.fill_buf()?.is_empty() })
        });
        state.map_err(|cause| self.failed(cause))
    }

    async fn stage(&self, mut batch: MicroBatch) -> Result<File> {
        let failed = |cause| self.failed(cause);
        let mut file = tempfile::tempfile_in(self.folder()).map_err(failed)?;
        while let Some(rows) = batch.rows.try_next().await? {
            block_in_place(|| file.write_all(&text(&rows, Format::Json)?).map_err(failed))?;
        }
        file.rewind().map_err(failed)?;
        Ok(file)
    }

    async fn commit(&self, new_rows: Option<File>, update: ProgressUpdate) -> Result<()> {
        let failed = |cause| self.failed(cause);
        block_in_place(|| {
            // The lock keeps other writers out from the read until the rename.
            let folder = File::open(self.folder()).map_err(failed)?;
            folder.lock().map_err(failed)?;
            let (stored, old_rows) = self.read().map_err(failed)?;
            let progress = update.apply(stored.as_deref())?;
            self.replace(&progress, old_rows, new_rows).and_then(|()| folder.sync_all()).map_err(failed)
        })
    }
}

impl Jsonl {
    /// The first line, if there is a file yet, and a reader of the rows after it.
    fn read(&self) -> io::Result<(Option<String>, Box<dyn BufRead>)> {
        if self.folder().is_dir() && !fs::exists(&self.path)? {
            return Ok((None, Box::new(io::empty())));
        }
        let mut file = BufReader::new(File::open(&self.path)?);
        let first_line = (&mut file).lines().next().transpose()?;
        Ok((first_line, Box::new(file)))
    }

    fn replace(&self, progress: &str, mut old_rows: impl BufRead, new_rows: Option<File>) -> io::Result<()> {
        let draft_path = self.path.with_added_extension("draft");
        let mut draft = File::create(&draft_path)?;
        writeln!(draft, "{progress}")?;
        io::copy(&mut old_rows, &mut draft)?;
        if let Some(mut new_rows) = new_rows {
            io::copy(&mut new_rows, &mut draft)?;
        }
        draft.sync_all()?;
        fs::rename(draft_path, &self.path)
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn failed(&self, cause: io::Error) -> Error {
        let message = format!("cannot use {}", self.path.display());
        match cause.kind() {
            io::ErrorKind::StorageFull => Error::transient(message).caused_by(cause).help("free some disk space"),
            _ => Error::failed(message).caused_by(cause).help("check that its folder exists and is writable"),
        }
    }
}

#[cfg(test)]
mod tests {
    use deltatap_core::Mode;
    use deltatap_testkit::conformance::Rig;
    use serde_json::Value;

    use super::*;

    struct Folder(tempfile::TempDir);

    impl Rig for Folder {
        async fn start() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        fn sink(&self) -> Arc<dyn Sink> {
            let context = Context { base_dir: self.0.path().into(), ..Context::default() };
            JsonlFactory.build(Jsonl { path: "rows.jsonl".into() }, &context).unwrap()
        }

        async fn visible(&self, _: Mode) -> Vec<(i64, String)> {
            let text = fs::read_to_string(self.0.path().join("rows.jsonl")).unwrap_or_default();
            let cells = |row: Value| (row["id"].as_i64().unwrap(), row["value"].as_str().unwrap().into());
            text.lines().skip(1).map(|line| cells(line.parse().unwrap())).collect()
        }
    }

    deltatap_testkit::conformance!(jsonl, Folder);
}
