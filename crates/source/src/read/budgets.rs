//! The limits that bound how much memory reading takes.

/// A decoded batch has at most this many rows, and about this many bytes.
pub(super) const BATCH_ROWS: usize = 32_768;
pub(super) const BATCH_BYTES: usize = 2 << 20;
/// Small batches are joined up to this many rows.
pub(super) const JOINED_ROWS: usize = 8192;

/// How many files may be opened before their turn, and how many bytes those may hold.
pub(super) const FILES_AHEAD: usize = 64;
pub(super) const FILE_BYTES_AHEAD: u64 = 6 << 20;
/// How many row groups may be started before their turn.
pub(super) const GROUPS_AHEAD: usize = 16;

const GROUP_BYTES: u64 = 8 << 20;
const LEAST_GROUP_BYTES: u64 = 1 << 20;

/// How many bytes one part may hold of row groups that wait for their turn. A larger row group is streamed through a
/// buffer of this size.
///
/// One or two parts that are read at once get `GROUP_BYTES` each. More parts share twice that between them. A scan with
/// a limit gets the least, since it will stop early.
pub(super) fn group_bytes(parts_at_once: usize, has_limit: bool) -> u64 {
    if has_limit { LEAST_GROUP_BYTES } else { (2 * GROUP_BYTES / parts_at_once.max(2) as u64).max(LEAST_GROUP_BYTES) }
}
