//! Turns data files into change rows.
//!
//! This module fetches and decodes quickly, in bounded memory. What a file's values mean is decided by
//! [`deltatap_data_file`], which the Delta sink uses too.
//!
//! `rows` opens each `file` ahead of its turn, and starts each row `group` ahead of its turn too. A group fetches its
//! `chunks` of bytes, and shares its columns out between `lane`s, which decode side by side. Sharing out columns, and
//! not rows, keeps the order without buffering decoded rows.
//!
//! Invariants:
//! - Rows come in the order of the files and of their rows, whatever the timing and the number of cores.
//! - Memory is bounded by the `budgets`, and not by the size of a file or of a row group.

mod ahead;
mod budgets;
mod chunks;
mod cores;
mod damage;
mod difference;
mod file;
mod filter;
mod group;
mod invalid_text;
mod lane;
mod misread;
mod plain;
mod projection;
mod rows;

pub(crate) use self::{
    difference::difference, file::FileRead, misread::was_misread, plain::plain_files, projection::Projection,
    rows::read,
};
