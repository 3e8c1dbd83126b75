//! Runs the deltatap binary as users do, against real services.

mod bad_input;
mod browse;
mod corpus;
mod crashes;
mod deploy;
mod docs;
mod examples;
mod follow;
mod histories;
mod kafka;
mod lake;
mod many_tables;
mod model;
mod monitor;
mod project;
mod repair;
mod rollups;
mod serve;
#[cfg(feature = "soak")]
mod soak;
