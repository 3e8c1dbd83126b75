//! Where `read` and `changes` send their bytes.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use bytes::Bytes;
use deltatap_core::{Error, Result, tasks::blocking};
use futures::{TryStreamExt, stream::BoxStream};
use tokio::sync::mpsc;

use super::{output::unless_closed, signals::stop_on_signal};

const PIECES_AHEAD: usize = 4;

pub(super) type Pieces = BoxStream<'static, Result<Bytes>>;

pub(super) async fn pour(mut pieces: Pieces, mut out: impl Write + Send + 'static) -> Result<()> {
    let (sender, mut queue) = mpsc::channel::<Bytes>(PIECES_AHEAD);
    let writing = blocking(move || {
        let written = std::iter::from_fn(|| queue.blocking_recv()).try_for_each(|piece| out.write_all(&piece));
        unless_closed(written.and_then(|()| out.flush()))
    });
    while let Some(piece) = pieces.try_next().await?
        && sender.send(piece).await.is_ok()
    {}
    drop((sender, pieces));
    writing.await
}

/// A regular file is written under another name first, so that a failure or a signal leaves what was there.
pub(super) async fn save(pieces: Pieces, path: &Path) -> Result<()> {
    let unwritable = |cause| {
        let error = Error::failed(format!("cannot write {}", path.display()));
        error.caused_by(cause).help("name a file in a writable folder")
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return pour(pieces, File::create(path).map_err(unwritable)?).await;
    }
    let (stop, real) = (stop_on_signal()?, fs::canonicalize(path).unwrap_or_else(|_| path.into()));
    let draft = tempfile::Builder::new().make_in(real.parent().unwrap_or(&real), |name| File::create_new(name));
    let (file, draft) = draft.map_err(unwritable)?.into_parts();
    old.map_or(Ok(()), |old| file.set_permissions(old.permissions())).map_err(unwritable)?;
    let stopped = || Error::failed(format!("stopped before {} was written", path.display()));
    stop.run_until_cancelled(pour(pieces, file)).await.ok_or_else(stopped)??;
    draft.persist(real).map_err(|failure| unwritable(failure.error))
}
