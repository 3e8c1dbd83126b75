//! `deltatap preview`: prints the rows that a pipeline would deliver, without connecting to any sink.

use std::io::{self, IsTerminal};

use deltatap_core::{Error, Result, Start};
use deltatap_runtime::{Stream, preview};

use super::{App, changes::VersionOrTime, export::Output, output::print, selection::StreamSelection};
use crate::exit::Exit;

/// How many rows a terminal gets, unless `--limit` says otherwise.
const SCREENFUL: u64 = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: StreamSelection,
    /// Show the changes from this version or time on [default: as the pipeline's `start` says]
    #[arg(long, value_name = "VERSION|TIME")]
    from: Option<VersionOrTime>,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(app: &App, mut args: Args) -> Result<Exit> {
    if io::stdout().is_terminal() && args.output.is_for_people() {
        args.output.limit.get_or_insert(SCREENFUL);
    }
    let selected = args.selection.load(app).await?;
    let has_several = selected.streams.len() > 1;
    if has_several && !args.output.is_for_people() {
        let names = Vec::from_iter(selected.streams.iter().map(|stream| stream.id.to_string())).join(", ");
        return Err(Error::config(format!("this output holds one stream's rows, and there are several: {names}"))
            .help("pick one with `--sink` and `--table`"));
    }
    let show = async |stream: &Stream| {
        if has_several {
            print(format!("\n{}", stream.id))?;
        }
        let start = args.from.map_or(stream.policy.start, Start::from);
        match preview(stream, start, args.output.limit.is_some()).await? {
            Some((schema, rows)) => args.output.write(schema, rows).await?,
            None => app.logging.report(&format!(
                "{}: nothing has changed since its start; `--from VERSION` shows earlier changes",
                stream.id
            )),
        }
        Ok(())
    };
    selected.one_at_a_time(show).await
}
