//! Delivers micro-batches to a folder of Parquet files, exactly once.
//!
//! A folder has no transactions, so a batch takes three steps:
//!
//! 1. `writer` *stages* the files: it writes them under `_deltatap`, where readers do not look.
//! 2. `committer` creates the stream's next numbered *manifest*, which holds the position and names the files. This is
//!    the commit.
//! 3. `publish` gives the files the names that readers look for.
//!
//! Invariant: a file is published only after its manifest exists, and a manifest's files are published before the next
//! manifest is created. So readers find only whole, committed files, and each file once.
//!
//! That relies on the user, who must leave `_deltatap` alone, and in an object store also the newest batch's files.
//! After a crash, a staged file that is gone is taken to be published, and one that is still there is published again.

mod committer;
mod config;
mod folder;
mod manifest;
mod publish;
mod settings;
mod sink;
mod writer;

pub use config::ParquetFactory;
