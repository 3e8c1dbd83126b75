//! Delivers micro-batches to a folder of Parquet files, exactly once.
//!
//! Invariant: a batch is committed by creating the stream's next numbered manifest, which holds its position and names
//! its staged files. Only then do the files get names that readers look for, and whoever creates the manifest after
//! that has first seen to it. So readers find whole, committed files, each once.

mod config;
mod folder;
mod manifest;
mod publish;
mod sink;
mod writer;

pub use config::ParquetFactory;
