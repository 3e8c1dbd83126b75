//! One module for each command. Data goes to standard output; logs and progress go to standard error.

mod address;
mod bars;
pub(crate) mod changes;
pub(crate) mod describe;
mod export;
pub(crate) mod files;
pub(crate) mod init;
pub(crate) mod ls;
pub(crate) mod read;

pub(crate) mod check;
pub(crate) mod demo;
mod outcomes;
mod output;
pub(crate) mod reset;
pub(crate) mod run;
mod selection;
pub(crate) mod status;

use crate::{Registry, logging::Logging};

pub(crate) struct App {
    pub(crate) registry: Registry,
    pub(crate) logging: Logging,
}
