//! Moves work to other threads.

use std::{
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
};

use futures::{FutureExt, StreamExt, TryStreamExt, future, stream, stream::BoxStream};
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinHandle},
};

use crate::{Error, Result};

/// How many cores the process may use.
pub fn all_cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
    *CORES
}

/// How many threads one batch may keep busy. Each holds buffers, so the number is capped.
pub fn cores() -> usize {
    all_cores().min(4)
}

/// Work that goes on whether or not it is polled. Awaiting it gives the work's result.
#[must_use = "the result may be an error, and a spawned task stops when it is dropped"]
pub struct Task<T> {
    handle: JoinHandle<Result<T>>,
    stops_when_dropped: bool,
    explain_panic: fn(JoinError) -> Error,
}

/// Runs `work` off the async threads. It starts at once, and runs to its end even if the task is dropped.
pub fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
    Task { handle: tokio::task::spawn_blocking(work), stops_when_dropped: false, explain_panic: ended_early }
}

/// Runs `work` as a task of its own. It starts at once, and stops if the task is dropped.
pub fn spawned<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
    Task { handle: tokio::spawn(work), stops_when_dropped: true, explain_panic: ended_early }
}

impl<T> Task<T> {
    /// Chooses the error for work that panics or is cancelled. The default is [`ended_early`].
    pub fn on_panic(mut self, explain: fn(JoinError) -> Error) -> Self {
        self.explain_panic = explain;
        self
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.handle.poll_unpin(context).map(|outcome| outcome.map_err(self.explain_panic)?)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if self.stops_when_dropped {
            self.handle.abort();
        }
    }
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

/// The error for a task that panicked or was cancelled.
pub fn ended_early(cause: JoinError) -> Error {
    Error::failed("a task ended early").caused_by(cause)
}
