//! Moves work to other threads.

use std::sync::{Arc, LazyLock};

use futures::{StreamExt, TryStreamExt, future, stream, stream::BoxStream};
use tokio::{sync::mpsc, task::JoinError};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Result};

/// The machine's, or as many as the process may use.
pub fn all_cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
    *CORES
}

/// How many threads one batch may keep busy. Each holds buffers, so the number is capped.
pub fn cores() -> usize {
    all_cores().min(4)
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

/// Maps several items at once, off the async threads and ahead of the consumer, and keeps their order.
pub fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: BoxStream<'static, Result<T>>,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> BoxStream<'static, Result<U>> {
    let work = Arc::new(work);
    let start = move |item: Result<T>| {
        let work = work.clone();
        blocking(move || work(item?))
    };
    items.map(start).buffered(cores() + 1).boxed()
}

/// Pulls a few items before they are asked for, so that a consumer that is one busy thread never waits for the next.
/// Nothing starts until the first is asked for.
pub fn read_ahead<T: Send + 'static>(mut items: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
    let start = async move {
        let (sender, mut ready) = mpsc::channel(1);
        let pulling = spawned(async move {
            while let Some(item) = items.try_next().await?
                && sender.send(item).await.is_ok()
            {}
            Ok(())
        });
        let failure = stream::once(pulling).filter_map(|outcome| future::ready(outcome.err().map(Err)));
        stream::poll_fn(move |context| ready.poll_recv(context)).map(Ok).chain(failure)
    };
    stream::once(start).flatten().boxed()
}

pub fn ended_early(cause: JoinError) -> Error {
    Error::failed("a task ended early").caused_by(cause)
}
