//! `deltatap maintain`: makes each sink do its upkeep now, such as compacting and vacuuming.

use deltatap_core::Result;
use deltatap_runtime::Stream;

use super::{App, output::print, selection::StreamSelection};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: StreamSelection,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let show = |stream: &Stream, steps: Vec<String>| {
        print(format!("{}: {}", stream.id, if steps.is_empty() { "nothing to do".into() } else { steps.join("; ") }))
    };
    args.selection.load(app).await?.for_each(async |stream| stream.sink.maintain(true).await, show).await
}
