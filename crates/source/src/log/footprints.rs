//! What identifies a commit, in a table's own log and in a server's reply. See [`crate::trail`].

use std::collections::HashSet;

use deltatap_core::Version;
use deltatap_delta_log::{Commit, FileAction};
use deltatap_sharing::{self as sharing, FileKind};

use crate::trail::{Footprint, digest, digest_of_set};

/// The fields of a `commitInfo` that differ from one commit to any other.
const STAMPS: [&str; 3] = ["timestamp", "inCommitTimestamp", "txnId"];

/// The footprint of a commit in a table's own log. The log file's time is left out, because a copy does not keep it.
pub(super) fn of_logged(commit: &Commit) -> Footprint {
    let of_file = |file: &FileAction| match file {
        FileAction::Add(add) => {
            let vector = add.deletion_vector.as_ref().map_or("", |vector| &vector.path_or_inline_dv);
            let numbers = format!("{} {}", add.size, add.modification_time);
            digest(["add", &add.path, &numbers, vector, add.stats.as_deref().unwrap_or_default()])
        }
        FileAction::Remove(remove) => {
            digest(["remove", &remove.path, &remove.deletion_timestamp.unwrap_or_default().to_string()])
        }
        FileAction::Cdc(cdc) => digest(["cdc", &cdc.path, &cdc.size.to_string()]),
    };
    let files = digest_of_set(commit.files.iter().map(of_file));
    let stamps = STAMPS.map(|name| &commit.info[name]);
    let has_stamp = stamps.iter().any(|stamp| !stamp.is_null());
    let adds_a_file = commit.files.iter().any(|file| !matches!(file, FileAction::Remove(_)));
    Footprint {
        version: commit.version,
        contents: digest(stamps.iter().map(|stamp| stamp.to_string()).chain([files])),
        time: None,
        is_unique: has_stamp || adds_a_file,
    }
}

/// The footprint of a commit in a share. `files` are all that a server lists for `version`.
pub(super) fn of_shared(version: Version, files: &[&sharing::FileAction]) -> Footprint {
    let of_file = |file: &&sharing::FileAction| {
        let deleted_rows = file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality);
        let numbers = format!("{} {deleted_rows}", file.size.unwrap_or_default());
        match file.kind {
            FileKind::Add => digest(["add", &file.id, &numbers, file.stats.as_deref().unwrap_or_default()]),
            FileKind::Remove => digest(["remove", &file.id]),
            FileKind::Cdc => digest(["cdc", &file.id, &numbers]),
        }
    };
    let contents = digest_of_set(files.iter().map(of_file));
    let time = files.iter().filter_map(|file| file.timestamp).max();
    let removed: HashSet<_> = files.iter().filter(|file| file.kind == FileKind::Remove).map(|file| &file.id).collect();
    Footprint {
        version,
        time: Some(time.map_or_else(|| contents.clone(), |millis| digest([millis.to_string()]))),
        contents,
        is_unique: files.iter().any(|file| !removed.contains(&file.id)),
    }
}
