//! Delta tables written by other tools, with the rows that a correct reader returns.
//!
//! A test that reads them has `corpus` in its name, so that `tests/run` can leave it out if they are missing.

use std::{fs::File, path::PathBuf, process::Command};

use arrow::{array::RecordBatch, compute::concat_batches};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Deserialize;
use tempfile::TempDir;

/// What the corpus's index says about one table.
#[derive(Debug, Clone, Deserialize)]
pub struct TableInfo {
    pub name: String,
    pub features: Vec<String>,
    pub rows: usize,
    /// The versions that the expected changes cover, both included. `None` for a table with no feed.
    pub changes_from: Option<u64>,
    pub changes_to: Option<u64>,
}

/// One table, unpacked into a temporary folder.
pub struct Unpacked(TempDir);

fn folder() -> PathBuf {
    std::env::var_os("DELTATAP_CORPUS").expect("DELTATAP_CORPUS is not set: run this test through tests/run").into()
}

pub fn index() -> Vec<TableInfo> {
    serde_json::from_slice(&std::fs::read(folder().join("index.json")).expect("the corpus has an index")).unwrap()
}

pub fn unpack(name: &str) -> Unpacked {
    let target = TempDir::new().unwrap();
    let archive = folder().join(format!("{name}.tar.gz"));
    let status = Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(target.path()).status().unwrap();
    assert!(status.success(), "cannot unpack {name}");
    Unpacked(target)
}

impl Unpacked {
    pub fn table(&self) -> PathBuf {
        self.0.path().join("table")
    }

    /// The Parquet file of the latest version's rows.
    pub fn snapshot_file(&self) -> PathBuf {
        self.0.path().join("expected/snapshot.parquet")
    }

    /// The Parquet file of the feed: data columns, `_change_type` and `_commit_version`.
    pub fn changes_file(&self) -> PathBuf {
        self.0.path().join("expected/changes.parquet")
    }
}

pub fn read_parquet(path: &std::path::Path) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let schema = builder.schema().clone();
    concat_batches(&schema, &builder.build().unwrap().collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}
