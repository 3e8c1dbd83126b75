//! Says when two actions name the same file.
//!
//! Writers differ in which characters of a path they escape, and in whether they make it absolute.

use deltatap_storage::Location;
use percent_encoding::percent_decode_str;

use crate::DeletionVector;

/// Identifies a file within a snapshot. As in the protocol, the same file with another deletion vector has another key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileKey {
    pub(crate) file: String,
    /// Where the deletion vector is: its path or inline text, and its offset.
    pub(crate) vector: Option<(String, Option<u32>)>,
}

impl FileKey {
    pub(crate) fn new(root: &Location, path: &str, vector: &Option<DeletionVector>) -> Self {
        let vector = vector.as_ref().map(|vector| (vector.path_or_inline_dv.clone(), vector.offset));
        Self { file: file_identity(root, path), vector }
    }
}

/// Returns the same text for every spelling of an action's `path`. For a file inside the table at `root`, that is the
/// decoded path from there: both `c%3Dd` and `./c=d` give `c=d`.
pub fn file_identity(root: &Location, path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    if !path.starts_with('/') && !path.contains(":/") {
        return decoded.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect::<Vec<_>>().join("/");
    }
    // Paths that are clearly outside are not resolved. That would set up a client of the other bucket for every file.
    let may_be_inside = decoded.contains(root.prefix().as_ref());
    match may_be_inside.then(|| root.resolve(path)) {
        Some(Ok(file)) if root.contains(&file) => {
            file.prefix().as_ref()[root.prefix().as_ref().len()..].trim_start_matches('/').to_owned()
        }
        _ => decoded.into_owned(),
    }
}
