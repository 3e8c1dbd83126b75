//! A Delta Sharing server for tables on a local disk or in an object store.
//!
//! Describe the tables in a [`Config`], [`Server::bind`] it, and hand [`Server::profile`] to a client.

mod access;
mod config;
mod failure;
mod files;
mod history;
mod listing;
mod negotiation;
mod render;
mod server;
mod signing;
mod snapshot;
mod table;

pub use config::{Config, SharedTable};
pub use server::Server;
