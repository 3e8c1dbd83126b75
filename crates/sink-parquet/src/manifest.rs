//! The manifest: the file whose creation commits a batch. Later releases must read it.

use deltatap_core::{Epoch, Position, Result, StreamId, read_stored};
use deltatap_storage::Location;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    pub(crate) stream: StreamId,
    pub(crate) epoch: Epoch,
    pub(crate) position: Option<Position>,
    /// The partition columns, in lower case. `None` until the stream has written a file.
    pub(crate) partition_by: Option<Vec<String>>,
    /// The files of this commit alone.
    pub(crate) files: Vec<CommittedFile>,
}

/// A data file's two names, both relative to the target folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CommittedFile {
    pub(crate) staged: String,
    pub(crate) published: String,
    pub(crate) size: u64,
}

/// A manifest, and the number in its file's name.
pub(crate) struct NumberedManifest {
    pub(crate) number: u64,
    pub(crate) manifest: Manifest,
}

impl Manifest {
    const FORMAT: u32 = 1;

    /// The manifest of a stream that has committed nothing yet.
    pub(crate) fn first(stream: &StreamId, epoch: Epoch) -> Self {
        Self {
            format: Self::FORMAT,
            stream: stream.clone(),
            epoch,
            position: None,
            partition_by: None,
            files: Vec::new(),
        }
    }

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
