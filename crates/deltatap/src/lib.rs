//! Follows Delta Sharing and Delta tables and delivers every change exactly once.
//!
//! This crate reads the pipeline file and runs the command line. To add a source or a sink of your own, register it in
//! a [`Registry`] and call [`main`].

#[cfg(feature = "jemalloc")]
mod allocator;
mod cli;
mod commands;
mod config;
mod exit;
mod listen;
mod logging;
mod monitor;
mod registry;

pub use self::{
    cli::{main, main_with_args},
    config::Pipeline,
    registry::Registry,
};
