use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use deltatap_core::{Error, Result};
use deltatap_runtime::{Run, Stream, take_epoch};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{App, bars, outcomes::Outcomes};
use crate::{Pipeline, exit::Exit};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Pipeline files, or folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Catch up to the version that is current now, then exit
    #[arg(long)]
    once: bool,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let stop = stop_on_signal()?;
    let pipelines = load_all(app, &args.paths)?;
    let streams: Vec<_> = pipelines.iter().flat_map(Pipeline::streams).cloned().collect();
    let Some(epoch) = stop.run_until_cancelled(take_epoch(&streams)).await.transpose()? else { return Ok(Exit::Done) };
    let run = Run { epoch, once: args.once, stop };

    let mut running = FuturesUnordered::new();
    for pipeline in &pipelines {
        for stream in pipeline.streams() {
            let task = tokio::spawn(run_stream(stream.clone(), run.clone()));
            running.push(async move { (pipeline, stream, task.await) });
        }
    }
    let mut outcomes = Outcomes::new(app);
    while let Some((pipeline, stream, ended)) = running.next().await {
        let outcome = ended.unwrap_or_else(|cause| Err(Error::failed("the stream ended early").caused_by(cause)));
        outcomes.record(pipeline, &stream.id, outcome);
    }
    Ok(outcomes.exit())
}

async fn run_stream(stream: Arc<Stream>, run: Run) -> Result<()> {
    tokio::select! {
        biased;
        never = bars::show(&stream) => match never {},
        outcome = stream.run(&run) => outcome,
    }
}

/// A token that SIGTERM or Ctrl-C cancels.
pub(super) fn stop_on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind).map_err(|cause| Error::failed("cannot listen for signals").caused_by(cause))?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            stop.cancel();
        });
    }
    Ok(stop)
}

fn load_all(app: &App, paths: &[PathBuf]) -> Result<Vec<Pipeline>> {
    let mut pipelines: Vec<Pipeline> = Vec::new();
    for file in paths.iter().map(|path| pipeline_files(path)).collect::<Result<Vec<_>>>()?.concat() {
        let pipeline = Pipeline::load(&file, &app.registry)?;
        if let Some(twin) = pipelines.iter().find(|other| other.name() == pipeline.name()) {
            let (first, second) = (twin.path().display(), file.display());
            return Err(Error::config(format!("{first} and {second} are both named `{}`", twin.name()))
                .help("give each pipeline its own `name`"));
        }
        pipelines.push(pipeline);
    }
    Ok(pipelines)
}

fn pipeline_files(path: &Path) -> Result<Vec<PathBuf>> {
    let Ok(entries) = std::fs::read_dir(path) else { return Ok(vec![path.to_owned()]) };
    let is_yaml = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    };
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_yaml).collect();
    files.sort();
    if files.is_empty() {
        return Err(Error::config(format!("{} has no .yaml file", path.display())).help("`deltatap init` writes one"));
    }
    Ok(files)
}
