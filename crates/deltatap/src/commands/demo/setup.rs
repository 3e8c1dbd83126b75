//! What both demos work on: a shared table of made-up orders, in a temporary folder.

use std::{io, path::Path};

use deltatap_core::{Error, Result};
use deltatap_server::{Config, Server, SharedTable};
use deltatap_synth::{Features, Orders};

pub(super) const TABLE: &str = "shop.sales.orders";
pub(super) const FIRST_ROWS: usize = 2_000;
pub(super) const LARGEST_EDIT: usize = 50;

/// Writes the table's first rows under `folder`, and shares the table on loopback.
pub(super) async fn share_orders(folder: &Path) -> Result<(Orders, Server)> {
    let mut orders = Orders::create(folder.join("orders"), Features::CHANGE_FEED, 1).map_err(failed)?;
    orders.append(FIRST_ROWS).map_err(failed)?;
    let server = Server::bind("127.0.0.1:0", Config::new([SharedTable::local(TABLE, orders.path())?])).await?;
    Ok((orders, server))
}

pub(super) fn failed(cause: io::Error) -> Error {
    Error::failed("the demo cannot work in its temporary folder").caused_by(cause).help("set TMPDIR to another folder")
}
