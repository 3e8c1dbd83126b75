//! Reads a profile or a private key, up to a limit. A wrong path may name a huge file, or one that never ends.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

pub(crate) const MAX_BYTES: u64 = 1 << 20;
pub(crate) const TOO_LARGE: &str = "it is larger than 1 MiB";

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES { Err(io::Error::other(TOO_LARGE)) } else { Ok(bytes) }
}
