//! What tests share:
//!
//! - [`conformance`](mod@conformance): the suite that every sink runs.
//! - [`services`], [`kafka`] and [`gcs`]: the throw-away servers that `tests/run` starts.
//! - [`proxy`] and [`link`]: a sharing server that misbehaves, and a poor network.
//! - [`corpus`], [`fuzz`] and [`tls`]: tables that other tools wrote, mutated inputs, and certificates.

pub mod conformance;
pub mod corpus;
pub mod fuzz;
pub mod gcs;
pub mod kafka;
pub mod link;
pub mod proxy;
pub mod services;
pub mod tls;
