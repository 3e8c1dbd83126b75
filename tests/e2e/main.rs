//! Runs the deltatap binary as users do, against real services.

mod bad_input;
mod browse;
mod corpus;
mod crashes;
mod follow;
mod histories;
mod model;
mod project;
mod serve;
