//! Picks the streams of a pipeline that a command is about.

use std::{path::PathBuf, sync::Arc};

use deltatap_core::{Error, Result};
use deltatap_runtime::Stream;

use super::App;
use crate::Pipeline;

#[derive(clap::Args)]
pub(super) struct Selection {
    /// The pipeline file
    file: PathBuf,
    /// Only the streams of this table, by its full name or the last parts of it
    #[arg(long)]
    table: Option<String>,
    /// Only the streams into this sink
    #[arg(long)]
    sink: Option<String>,
}

impl Selection {
    pub(super) fn load(&self, app: &App) -> Result<(Pipeline, Vec<Arc<Stream>>)> {
        let pipeline = Pipeline::load(&self.file, &app.registry)?;
        let streams: Vec<_> = pipeline.streams().iter().filter(|stream| self.includes(stream)).cloned().collect();
        if streams.is_empty() {
            let all: Vec<_> = pipeline.streams().iter().map(|stream| stream.id.to_string()).collect();
            let remedy = format!("as pipeline/sink/table, the streams are: {}", all.join(", "));
            return Err(Error::config("no stream has that table and sink").help(remedy));
        }
        Ok((pipeline, streams))
    }

    fn includes(&self, stream: &Stream) -> bool {
        let is_table = |wanted: &String| {
            let table = stream.id.table.to_lowercase();
            table
                .strip_suffix(&wanted.to_lowercase())
                .is_some_and(|start| start.is_empty() || start.ends_with(['.', '/']))
        };
        self.table.as_ref().is_none_or(is_table) && self.sink.as_ref().is_none_or(|sink| *sink == stream.id.sink)
    }
}
