use std::path::PathBuf;

use deltatap_core::Result;
use deltatap_format::printable;
use deltatap_runtime::{Checked, Stream};

use super::{App, outcomes::Outcomes, output::print};
use crate::{Pipeline, exit::Exit};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The pipeline file
    file: PathBuf,
    /// Check only the file, and connect to nothing
    #[arg(long)]
    offline: bool,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let pipeline = Pipeline::load(&args.file, &app.registry)?;
    let mut outcomes = Outcomes::new(app);
    for stream in pipeline.streams() {
        let details =
            if args.offline { Ok(Vec::new()) } else { stream.check().await.map(|found| details(stream, &found)) };
        if let Some(details) = outcomes.record(&pipeline, &stream.id, details) {
            let lines = summary(stream).into_iter().chain(details);
            print(format!("{}\n{}", stream.id, lines.map(|line| format!("  {line}\n")).collect::<String>()))?;
        }
    }
    Ok(outcomes.exit())
}

fn summary(stream: &Stream) -> Vec<String> {
    let promise = if stream.sink.capabilities().holds_position { "exactly once" } else { "at least once" };
    let by_key =
        if stream.shape.key.is_empty() { String::new() } else { format!(" by {}", stream.shape.key.join(", ")) };
    vec![format!("target   {}", stream.sink.target()), format!("mode     {}{by_key}, {promise}", stream.shape.mode)]
}

fn details(stream: &Stream, checked: &Checked) -> Vec<String> {
    let Checked { table, scan, layout, start, preparation } = checked;
    let names: Vec<_> = layout.schema.fields().iter().map(|field| printable(field.name())).collect();
    let skipping = if scan.predicate.is_some() { ", and skips files by `where`" } else { "" };
    let mut lines = vec![
        format!("source   {} at version {}", stream.id.table, table.version),
        format!("reads    {} of {} columns{skipping}", scan.columns.len(), table.schema.fields().len()),
        format!("writes   {}", names.join(", ")),
        format!("a run    {start}"),
    ];
    lines.extend(preparation.iter().flat_map(|step| step.lines()).map(|line| format!("         {}", printable(line))));
    lines
}
