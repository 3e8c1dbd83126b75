//! Turns a connection string into transactions. Connection strings, TLS and passwords work as they do in libpq.

mod environment;
mod parameters;
mod passwords;
mod pool;
mod server;
mod tls;
mod verifier;

pub(crate) use self::{
    pool::{Lease, Pool, Transaction},
    server::Server,
};
