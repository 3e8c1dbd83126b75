//! The process's limit on open files, which counts connections too.

use std::{error::Error, io, iter};

use rlimit::Resource;

/// The limit on most systems. It is assumed if the real one cannot be read.
const USUAL_LIMIT: u64 = 1024;
/// `ENFILE` and `EMFILE`: the system's table is full, or the process's.
const EXHAUSTED: [i32; 2] = [23, 24];

/// The remedy for running out of descriptors.
pub const DESCRIPTOR_REMEDY: &str =
    "if this repeats, raise the limit on open files: `ulimit -n`, or systemd's `LimitNOFILE`";

/// Raises the soft limit to the hard one. The soft limit is low only for the sake of programs that call `select`.
pub fn raise_descriptor_limit() {
    // A failure is harmless. The limit stays as it was, and all work is sized to the limit.
    drop(rlimit::increase_nofile_limit(u64::MAX));
}

/// How many files and connections the process may have open at once.
pub fn descriptor_limit() -> u64 {
    Resource::NOFILE.get_soft().unwrap_or(USUAL_LIMIT)
}

/// Whether something could not be opened only because too many files are open. That is a transient failure.
pub fn is_out_of_descriptors(error: &(dyn Error + 'static)) -> bool {
    // The chain of sources skips an error that an `io::Error` wraps. `root_cause` finds that one.
    let causes = iter::successors(Some(error), |&cause| cause.source()).chain([crate::root_cause(error)]);
    let mut codes = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    codes.any(|code| EXHAUSTED.contains(&code))
}
