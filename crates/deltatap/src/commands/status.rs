use deltatap_core::Result;
use deltatap_runtime::Stream;
use serde_json::{Value, json};

use super::{
    App,
    output::{Listing, list},
    selection::Selection,
};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    listing: Listing,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let mut items = Vec::new();
    let keep = |_: &Stream, item| {
        items.push(item);
        Ok(())
    };
    let exit = args.selection.load(app).await?.for_each(describe, keep).await?;
    if !items.is_empty() {
        list(args.listing.format, &["table", "sink", "mode", "state", "version", "head", "lag"], &items)?;
    }
    Ok(exit)
}

async fn describe(stream: &Stream) -> Result<Value> {
    let standing = stream.standing().await?;
    let lag = standing.version.map(|version| standing.head.0.saturating_sub(version.0));
    let state = match lag {
        _ if standing.version > Some(standing.head) => "ahead of the table",
        Some(0) => "caught up",
        Some(_) => "behind",
        None if standing.started => "loading",
        None => "not started",
    };
    Ok(json!({
        "pipeline": stream.id.pipeline,
        "table": stream.id.table,
        "sink": stream.id.sink,
        "target": stream.sink.target(),
        "mode": stream.shape.mode,
        "state": state,
        "version": standing.version,
        "head": standing.head,
        "lag": lag,
    }))
}
