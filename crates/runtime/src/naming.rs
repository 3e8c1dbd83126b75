//! Names that are derived from other values: batch ids, and the names of a stream's files.
//!
//! Invariant: these names are stored, so the same values must give the same name in every release.

use aws_lc_rs::digest::{SHA256, digest};
use deltatap_core::StreamId;

/// A short name that stays the same for the same `parts`.
pub(crate) fn fingerprint(parts: &impl serde::Serialize) -> String {
    let json = serde_json::to_vec(parts).expect("the parts have only string keys");
    hex::encode(&digest(&SHA256, &json).as_ref()[..16])
}

/// A name for the stream's file or folder, which people can recognise and no other stream has.
pub(crate) fn file_name(stream: &StreamId) -> String {
    let plain = |ch: char| if ch.is_ascii_alphanumeric() { ch } else { '-' };
    let label: String = stream.to_string().chars().map(plain).take(100).collect();
    format!("{label}-{}", &fingerprint(stream)[..12])
}
