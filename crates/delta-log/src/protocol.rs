//! The `protocol` action, which says what a table demands of its readers and writers.

use deltatap_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// The reader features that deltatap understands.
pub const READER_FEATURES: &[&str] = &[
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

const NEWEST_READER_VERSION: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    #[serde(default)]
    pub min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

impl Protocol {
    /// Fails if the table needs a reader feature or version that we lack, since we might then read wrong rows.
    pub fn check_readable(&self) -> Result<()> {
        let known = |feature: &&String| READER_FEATURES.iter().any(|known| known.eq_ignore_ascii_case(feature));
        let needed = match self.reader_features.iter().flatten().find(|feature| !known(feature)) {
            Some(feature) => format!("the reader feature `{feature}`"),
            None if self.min_reader_version > NEWEST_READER_VERSION => {
                format!("reader version {}", self.min_reader_version)
            }
            None => return Ok(()),
        };
        Err(Error::failed(format!("the table needs {needed}, which deltatap does not support"))
            .help("upgrade deltatap, or ask the table's owner to drop the feature"))
    }

    pub(crate) fn supports_column_mapping(&self) -> bool {
        self.min_reader_version >= 2
    }
}
