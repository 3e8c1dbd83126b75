//! What a commit stores. Later releases must read it.

use deltatap_core::{Epoch, Position, Result, StreamId, read_stored};
use deltatap_storage::Location;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    pub(crate) stream: StreamId,
    pub(crate) epoch: Epoch,
    pub(crate) position: Option<Position>,
    /// In lower case. Unknown until the stream has written a file.
    pub(crate) partition_by: Option<Vec<String>>,
    /// The files of this commit alone.
    pub(crate) files: Vec<Entry>,
}

/// Paths are from the target's folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) staged: String,
    pub(crate) published: String,
    pub(crate) size: u64,
}

impl Manifest {
    pub(crate) const FORMAT: u32 = 1;

    pub(crate) fn parse(file: &Location, json: &[u8]) -> Result<Self> {
        read_stored(&format!("the manifest {file}"), Self::FORMAT, json)
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest has only string keys")
    }
}

/// The stream's digest and the number in the name of a manifest or a staged file: `<stream>-<number>.<anything>`.
pub(crate) fn split_name(name: &str) -> Option<(&str, u64)> {
    let (stream, number) = name.split_once('.')?.0.split_once('-')?;
    Some((stream, number.parse().ok()?))
}
