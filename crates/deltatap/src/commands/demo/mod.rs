//! A shared table of made-up orders, in a temporary folder.

mod crash;
mod live;

use std::io;

use deltatap_core::{Error, Result};
use deltatap_server::{Config, Server, SharedTable};
use deltatap_synth::{Features, Orders};

use super::signals::stop_on_signal;
use crate::exit::Exit;

const TABLE: &str = "shop.sales.orders";
const FIRST_ROWS: usize = 2_000;
const LARGEST_EDIT: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only share the table, to try other commands on. It writes config.share here, and runs for up to an hour
    #[arg(long)]
    share: bool,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    // A signal must not leave the folder, the profile or a child behind.
    let stop = stop_on_signal()?;
    let folder = tempfile::tempdir().map_err(failed)?;
    let mut orders = Orders::create(folder.path().join("orders"), Features::CHANGE_FEED, 1).map_err(failed)?;
    orders.append(FIRST_ROWS).map_err(failed)?;
    let server = Server::bind("127.0.0.1:0", Config::new([SharedTable::local(TABLE, orders.path())?])).await?;
    let outcome = match args.share {
        true => stop.run_until_cancelled(live::run(orders, server)).await,
        false => stop.run_until_cancelled(crash::run(folder.path(), orders, server)).await,
    };
    outcome.transpose().map(|_| Exit::Done)
}

fn failed(cause: io::Error) -> Error {
    Error::failed("the demo cannot work in its temporary folder").caused_by(cause).help("set TMPDIR to another folder")
}
