//! The headers with which a client and a server agree on the form of a reply.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const CAPABILITIES_HEADER: &str = "delta-sharing-capabilities";
pub const FILE_ID_HEADER: &str = "fileidhash";
pub const VERSION_HEADER: &str = "delta-table-version";

/// A response format. Each also has its own scheme for file ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Plain Parquet files.
    Parquet,
    /// Delta log actions, which can carry deletion vectors, column mapping and other reader features.
    Delta,
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Parquet, Self::Delta].into_iter().find(|format| text.trim().eq_ignore_ascii_case(format.as_str()))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Delta => "delta",
        }
    }
}

/// What a client accepts, or what a server chose.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// An empty list means the parquet format.
    pub formats: Vec<Format>,
    /// In lower case.
    pub reader_features: Vec<String>,
    pub end_stream_action: bool,
    pub asynchronous: bool,
}

impl Capabilities {
    pub fn parse(header: &str) -> Self {
        let mut capabilities = Self::default();
        for (key, value) in header.to_lowercase().split(';').filter_map(|item| item.split_once('=')) {
            let values = value.split(',').map(str::trim);
            match key.trim() {
                "responseformat" => capabilities.formats = values.filter_map(Format::parse).collect(),
                "readerfeatures" => capabilities.reader_features = values.map(str::to_owned).collect(),
                "includeendstreamaction" => capabilities.end_stream_action = value.trim() == "true",
                "asyncquery" => capabilities.asynchronous = value.trim() == "true",
                _ => {}
            }
        }
        capabilities
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let formats: Vec<_> = self.formats.iter().map(|format| format.as_str()).collect();
        let items = [
            (!formats.is_empty()).then(|| format!("responseformat={}", formats.join(","))),
            (!self.reader_features.is_empty()).then(|| format!("readerfeatures={}", self.reader_features.join(","))),
            self.end_stream_action.then(|| "includeendstreamaction=true".into()),
            self.asynchronous.then(|| "asyncquery=true".into()),
        ];
        f.write_str(&items.into_iter().flatten().collect::<Vec<_>>().join(";"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_are_read_loosely_and_written_strictly() {
        let read = Capabilities::parse("ResponseFormat=Delta, parquet; x=1;readerFeatures=A,b ; asyncQuery=True");
        assert_eq!(read.to_string(), "responseformat=delta,parquet;readerfeatures=a,b;asyncquery=true");
    }
}
