//! A Delta Sharing server for tables on a local disk or in an object store.
//!
//! For one reader of everything, describe the tables in a [`Config`], [`Server::bind`] it, and hand
//! [`Server::profile`] to a client. For several recipients, [`Service::start`] with a [`Catalog`].

mod access;
mod audit;
mod catalog;
mod config;
mod connections;
mod failure;
mod files;
mod history;
mod listing;
mod negotiation;
mod render;
mod server;
mod service;
mod signing;
mod snapshot;
mod table;
mod tls;
mod token;
mod urls;

pub use audit::AuditLog;
pub use catalog::{Catalog, Grant, Recipient};
pub use config::{Settings, SharedTable};
pub use connections::{Listener, Site};
pub use server::{Config, Server};
pub use service::{Service, endpoint_of};
pub use tls::Tls;
pub use token::{Token, profile, random_token};
