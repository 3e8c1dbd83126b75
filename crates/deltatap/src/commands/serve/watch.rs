//! Loads the shares file and its tokens again whenever either changes.
//!
//! Invariant: a request is judged by the files as they are when it arrives. While they are not valid nobody is served,
//! because the edit that broke them may have been meant to shut someone out.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use deltatap_core::{Result, same_name};
use deltatap_server::Catalog;

use super::{file::SharesFile, token_file::TokenFile};

/// A failed load is tried again even if neither file has changed, since the fault may be in a file that they refer to.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct SharesWatcher {
    path: PathBuf,
    last_load: Mutex<LastLoad>,
}

struct LastLoad {
    stamps: Stamps,
    /// An `Err` holds the time at which loading failed.
    catalog: Result<Arc<Catalog>, Instant>,
}

/// The inode, size and time of last change of both files.
type Stamps = [Option<(u64, u64, i64, i64)>; 2];

impl SharesWatcher {
    pub(super) fn start(path: &Path) -> Result<(Self, SharesFile)> {
        let stamps = stamps(path);
        let file = SharesFile::load(path)?;
        let last_load = LastLoad { stamps, catalog: Ok(catalog(path, &file)?) };
        Ok((Self { path: path.to_owned(), last_load: Mutex::new(last_load) }, file))
    }

    /// What may be served now. `None` while the files are not valid.
    pub(super) fn catalog(&self) -> Option<Arc<Catalog>> {
        let mut last_load = self.last_load.lock().expect("no holder panics");
        let stamps = stamps(&self.path);
        if stamps != last_load.stamps || last_load.catalog.as_ref().is_err_and(|failed| failed.elapsed() > RETRY_AFTER)
        {
            let loaded = SharesFile::load(&self.path).and_then(|file| catalog(&self.path, &file));
            match &loaded {
                Ok(_) => tracing::info!("read the shares, recipients and tokens again"),
                Err(error) => tracing::error!("refusing every request until this is mended: {error:#}"),
            }
            *last_load = LastLoad { stamps, catalog: loaded.map_err(|_| Instant::now()) };
        }
        last_load.catalog.clone().ok()
    }
}

fn stamps(path: &Path) -> Stamps {
    let stamp = |path| fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    [stamp(path), stamp(&TokenFile::beside(path).0)]
}

fn catalog(path: &Path, file: &SharesFile) -> Result<Arc<Catalog>> {
    let issued = TokenFile::beside(path).read()?;
    let mut recipients = file.recipients.clone();
    for recipient in &mut recipients {
        let theirs = issued.iter().filter(|issued| same_name(&issued.recipient, &recipient.name));
        recipient.tokens = theirs.map(|issued| issued.token.clone()).collect();
    }
    if recipients.iter().flat_map(|recipient| &recipient.tokens).all(|token| token.ended().is_some()) {
        tracing::warn!("no recipient has a live token; run `deltatap token issue {} RECIPIENT`", path.display());
    }
    for table in &file.tables {
        if table.location.local_path().is_some_and(|folder| !folder.join("_delta_log").is_dir()) {
            tracing::warn!("{}: there is no Delta table at {}", table.name, table.location);
        }
    }
    Catalog::new(file.tables.clone(), recipients).map(Arc::new)
}
