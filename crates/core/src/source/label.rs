//! How a cursor is shown to people: in logs, errors, `deltatap status` and dead letters.
//!
//! Invariant: the runtime only shows labels. It never orders them or computes with them.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

/// The number of a commit of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

/// How far a source has been read. It displays and serialises as the bare number or text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Label {
    Version(Version),
    /// For a source without versions. It should read well after "at", as `offsets 0:12, 1:7` does.
    Text(String),
}

/// Where a part's rows begin and end in the source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub first: Label,
    pub last: Label,
}

impl Label {
    /// The label within a sentence, such as `version 5`.
    pub fn phrase(&self) -> String {
        match self {
            Self::Version(version) => format!("version {version}"),
            Self::Text(text) => text.clone(),
        }
    }

    /// The version's number, for a log field or a file name.
    pub fn number(&self) -> Option<u64> {
        match self {
            Self::Version(version) => Some(version.0),
            Self::Text(_) => None,
        }
    }

    /// The text of a label that has no number, for a log field.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Version(_) => None,
            Self::Text(text) => Some(text),
        }
    }
}

impl From<RangeInclusive<Version>> for Span {
    fn from(versions: RangeInclusive<Version>) -> Self {
        Self { first: Label::Version(*versions.start()), last: Label::Version(*versions.end()) }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// As within a sentence: `version 5`, or `versions 3 to 7`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.first, &self.last) {
            (first, last) if first == last => f.write_str(&first.phrase()),
            (Label::Version(first), Label::Version(last)) => write!(f, "versions {first} to {last}"),
            (first, last) => write!(f, "{} to {}", first.phrase(), last.phrase()),
        }
    }
}
