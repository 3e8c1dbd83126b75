//! One module for each command. Data goes to standard output; logs and progress go to standard error.

pub(crate) mod changes;
pub(crate) mod check;
pub(crate) mod demo;
pub(crate) mod describe;
pub(crate) mod files;
pub(crate) mod init;
pub(crate) mod ls;
pub(crate) mod maintain;
pub(crate) mod read;
pub(crate) mod reset;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod verify;

// What the commands share.
pub(crate) mod address;
mod bars;
mod destination;
mod export;
mod outcomes;
pub(crate) mod output;
mod selection;
mod signals;
mod supervisor;
mod time_travel;

use crate::{Pipeline, Registry, logging::Logging};

pub(crate) struct App {
    pub(crate) registry: Registry,
    pub(crate) logging: Logging,
}

/// Not an error, since the table may be shared later.
fn warn_of_unused_settings(pipeline: &Pipeline<'_>, tables: &[String]) {
    if tables.is_empty() {
        tracing::warn!("{}: the source matches no table; see `deltatap ls`", pipeline.path().display());
    }
    for name in pipeline.unused_table_settings(tables) {
        tracing::warn!("{}: `{name}` under `tables` matches none of the source's tables", pipeline.path().display());
    }
}
