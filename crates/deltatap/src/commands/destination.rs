//! Writes the output of `read` and `changes`, to standard output or to a file.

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

const CHUNKS_AHEAD: usize = 4;

pub(super) type ByteStream = BoxStream<'static, Result<Bytes>>;

/// Writes on another thread, so that the next chunks are made meanwhile. It stops early if the reader closes the pipe.
pub(super) async fn write_to(mut chunks: ByteStream, mut out: impl Write + Send + 'static) -> Result<()> {
    let (sender, mut queue) = mpsc::channel::<Bytes>(CHUNKS_AHEAD);
    let writing = blocking(move || {
        let written = std::iter::from_fn(|| queue.blocking_recv()).try_for_each(|chunk| out.write_all(&chunk));
        unless_closed(written.and_then(|()| out.flush()))
    });
    while let Some(chunk) = chunks.try_next().await?
        && sender.send(chunk).await.is_ok()
    {}
    drop((sender, chunks));
    writing.await
}

/// Writes a draft and renames it to `path`, so that a failure or a signal leaves the old file as it was. Anything that
/// is not a regular file, such as a pipe, is written directly.
pub(super) async fn save(chunks: ByteStream, path: &Path) -> Result<()> {
    let unwritable = |cause| {
        let error = Error::failed(format!("cannot write {}", path.display()));
        error.caused_by(cause).help("name a file in a writable folder")
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write_to(chunks, File::create(path).map_err(unwritable)?).await;
    }
    let stop = stop_on_signal()?;
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let draft = tempfile::Builder::new().make_in(real.parent().unwrap_or(&real), |name| File::create_new(name));
    let (file, draft) = draft.map_err(unwritable)?.into_parts();
    old.map_or(Ok(()), |old| file.set_permissions(old.permissions())).map_err(unwritable)?;
    let stopped = || Error::failed(format!("stopped before {} was written", path.display()));
    stop.run_until_cancelled(write_to(chunks, file)).await.ok_or_else(stopped)??;
    draft.persist(real).map_err(|failure| unwritable(failure.error))
}
