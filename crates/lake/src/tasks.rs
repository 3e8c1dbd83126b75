//! Moves work to other threads.

use std::sync::LazyLock;

use deltatap_core::{Error, Result};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// How many threads one batch may keep busy. Each holds buffers, so the number is capped.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)));
    *CORES
}

/// Runs `work` off the async threads. It starts at once.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(ended_early)? }
}

/// Runs `work` as a task of its own. It starts at once, and stops if the result is dropped.
pub fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    async { task.await.map_err(ended_early)? }
}

pub(crate) fn ended_early(cause: JoinError) -> Error {
    Error::failed("a file's task ended early").caused_by(cause)
}
