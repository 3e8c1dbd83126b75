use std::io::{self, IsTerminal};

use deltatap_core::{Error, Mode, Result};
use deltatap_runtime::{Stream, take_epoch};

use super::{App, output::print, selection::Selection};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let selected = args.selection.load(app).await?;
    for stream in &selected.streams {
        eprintln!("{} will start again: {}", stream.id, consequence(stream));
    }
    if !args.yes && !confirmed()? {
        eprintln!("Nothing was changed.");
        return Ok(Exit::Failed);
    }
    let epoch = take_epoch(&selected.streams).await?;
    selected
        .for_each(async |stream| stream.reset(epoch).await, |stream, ()| print(format!("{} was reset.", stream.id)))
        .await
}

fn consequence(stream: &Stream) -> String {
    let target = stream.sink.target();
    match stream.shape.mode {
        Mode::Mirror | Mode::Rollup => {
            format!("the rows in {target} stay until the next run replaces them with a snapshot.")
        }
        Mode::Append | Mode::Changes => {
            format!("what is in {target} stays, and the next run delivers from its `start` again, which may repeat it.")
        }
    }
}

fn confirmed() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Error::config("there is no terminal to ask on").help("pass `--yes` to reset without asking"));
    }
    eprint!("Go on? [y/N] ");
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
