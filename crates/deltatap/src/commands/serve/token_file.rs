//! The hashes of issued tokens. They have a file of their own, so that no command rewrites the provider's YAML.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use chrono::{DateTime, Utc};
use deltatap_core::{Error, ErrorKind, Result, read_stored};
use deltatap_server::Token;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// Anyone may read the file. Hashes are no secret, and the server may run as another user.
const MODE: u32 = 0o644;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct IssuedToken {
    pub(super) recipient: String,
    pub(super) issued_at: DateTime<Utc>,
    pub(super) token: Token,
}

#[derive(Serialize, Deserialize)]
struct StoredTokens {
    format: u32,
    tokens: Vec<IssuedToken>,
}

pub(super) struct TokenFile(pub(super) PathBuf);

impl TokenFile {
    pub(super) fn beside(shares_file: &Path) -> Self {
        Self(Path::new(".").join(shares_file).with_extension("tokens.json"))
    }

    pub(super) fn read(&self) -> Result<Vec<IssuedToken>> {
        let unreadable = || {
            Error::config(format!("cannot read {}", self.0.display()))
                .help("restore it, or delete it and issue new tokens")
        };
        let text = match fs::read_to_string(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            text => text.map_err(|cause| unreadable().caused_by(cause))?,
        };
        match read_stored("it", FORMAT, text.trim_start_matches('\u{feff}').as_bytes()) {
            Ok(StoredTokens { tokens, .. }) => Ok(tokens),
            Err(cause) if cause.kind() == ErrorKind::Data => Err(unreadable().caused_by(cause)),
            Err(newer) => Err(unreadable().caused_by(newer).help("upgrade deltatap")),
        }
    }

    /// Changes the tokens while it holds a lock on the folder, so that a concurrent `issue` cannot undo a `revoke`.
    /// The file is replaced in one step, so a reader sees the old tokens or the new ones.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Vec<IssuedToken>) -> Result<T>) -> Result<T> {
        let cannot_write = |cause| {
            Error::failed(format!("cannot write {}", self.0.display()))
                .caused_by(cause)
                .help("run this as a user who may write to its folder")
        };
        let folder = self.0.parent().unwrap_or(&self.0);
        let locked_folder =
            File::open(folder).and_then(|folder| folder.lock().map(|()| folder)).map_err(cannot_write)?;
        let mut tokens = self.read()?;
        let outcome = change(&mut tokens)?;
        self.replace(folder, &StoredTokens { format: FORMAT, tokens })
            .and_then(|()| locked_folder.sync_all())
            .map_err(cannot_write)?;
        Ok(outcome)
    }

    fn replace(&self, folder: &Path, contents: &StoredTokens) -> io::Result<()> {
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(MODE)).tempfile_in(folder)?;
        draft.write_all((serde_json::to_string_pretty(contents)? + "\n").as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&self.0)?;
        Ok(())
    }
}
