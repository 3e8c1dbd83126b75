//! Picks the streams of a pipeline that a command is about.

use std::{path::PathBuf, sync::Arc};

use deltatap_core::{Error, Result, TablePattern};
use deltatap_runtime::Stream;
use futures::StreamExt;
use indexmap::IndexSet;

use super::{App, outcomes::Outcomes};
use crate::{Pipeline, exit::Exit};

pub(super) const STREAMS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub(super) struct StreamSelection {
    /// The pipeline file
    pub(super) file: PathBuf,
    /// Only the streams of this table. Give its full name or the last parts of it; `*` is allowed
    #[arg(long)]
    table: Option<String>,
    /// Only the streams into this sink
    #[arg(long)]
    sink: Option<String>,
}

pub(super) struct SelectedStreams<'a> {
    pipeline: Pipeline<'a>,
    pub(super) streams: Vec<Arc<Stream>>,
    outcomes: Outcomes<'a>,
}

impl StreamSelection {
    /// Loads the pipeline and sets up the selected streams. A stream that cannot be set up is reported, and left out.
    pub(super) async fn load<'a>(&self, app: &'a App) -> Result<SelectedStreams<'a>> {
        let mut pipeline = Pipeline::load(&self.file, &app.registry)?;
        let tables = pipeline.tables().await?;
        pipeline.warn_of_unused_settings(&tables);
        let pattern = TablePattern(self.table.clone().unwrap_or("*".into()));
        let mut all: Vec<_> = tables.iter().flat_map(|table| pipeline.streams(table)).collect();
        let sinks: IndexSet<_> = all.iter().map(|(id, _)| id.sink.clone()).collect();
        all.retain(|(id, _)| pattern.matches(&id.table) && self.sink.as_ref().is_none_or(|sink| *sink == id.sink));
        if all.is_empty() {
            return Err(match &self.sink {
                Some(sink) if !tables.is_empty() && !sinks.contains(sink) => {
                    Error::config(format!("the pipeline has no sink `{sink}`"))
                        .help(format!("its sinks are: {}", Vec::from_iter(sinks).join(", ")))
                }
                _ => Error::config(format!("no table of the pipeline matches `{}`", pattern.0))
                    .help("check `--table` against the file, and the file's source against `deltatap ls`"),
            });
        }
        let mut outcomes = Outcomes::new(app);
        let streams =
            all.into_iter().filter_map(|(id, stream)| outcomes.unless_failed(&pipeline, &id, stream)).collect();
        Ok(SelectedStreams { pipeline, streams, outcomes })
    }
}

impl SelectedStreams<'_> {
    /// Runs `work` on each stream in turn, and reports its errors.
    pub(super) async fn one_at_a_time(mut self, work: impl AsyncFn(&Stream) -> Result<()>) -> Result<Exit> {
        for stream in &self.streams {
            self.outcomes.record(&self.pipeline, &stream.id, work(stream).await);
        }
        Ok(self.outcomes.exit())
    }

    /// Runs `work` on several streams at a time, hands its results to `show` in order, and reports its errors.
    pub(super) async fn for_each<T>(
        mut self,
        work: impl AsyncFn(&Stream) -> Result<T>,
        mut show: impl FnMut(&Stream, T) -> Result<()>,
    ) -> Result<Exit> {
        let working = futures::stream::iter(&self.streams).map(async |stream| (stream, work(stream).await));
        let mut results = working.buffered(STREAMS_AT_ONCE);
        while let Some((stream, outcome)) = results.next().await {
            if let Some(result) = self.outcomes.record(&self.pipeline, &stream.id, outcome) {
                show(stream, result)?;
            }
        }
        Ok(self.outcomes.exit())
    }
}
