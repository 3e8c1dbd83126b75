//! Reads the small text files that configure deltatap.

use std::{fs::File, io::Read, path::Path};

use deltatap_core::{Error, Result};

pub(super) const MAX_BYTES: usize = 1 << 20;

/// `remedy` is the help that is shown if the file cannot be opened.
pub(super) fn read(path: &Path, remedy: &str) -> Result<String> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::config(format!("cannot read {shown}")).caused_by(cause).help(remedy))?;
    if bytes.len() > MAX_BYTES {
        return Err(Error::config(format!("{shown} is larger than 1 MiB")).help("check the path, or shorten the file"));
    }
    let text = str::from_utf8(&bytes).map_err(|_| {
        Error::config(format!("{shown} is not UTF-8"))
            .help("save it as UTF-8; Windows PowerShell's `>` writes UTF-16, and `Out-File -Encoding utf8` does not")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
