use std::{collections::VecDeque, task::Poll};

use deltatap_core::Result;
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::damaged;

/// Work that goes on by itself, and ends when this is dropped.
pub(crate) struct Task<T>(AbortOnDropHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(work)))
    }

    pub(super) fn blocking(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::task::spawn_blocking(work)))
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    /// The Parquet decoder panics on some damaged files.
    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Result<T>> {
        self.0.poll_unpin(context).map(|outcome| outcome.map_err(damaged)?)
    }
}

/// Runs weighted jobs before their results are asked for, and gives the results in order. At most `count` wait at a
/// time, and more than one only within `budget`.
pub(super) fn ahead<T, F>(
    jobs: impl Stream<Item = Result<(u64, F)>> + Send + 'static,
    count: usize,
    budget: u64,
) -> impl Stream<Item = Result<T>> + Send + 'static
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut jobs = Box::pin(jobs.peekable());
    let mut running: VecDeque<(u64, Task<T>)> = VecDeque::new();
    stream::poll_fn(move |context| {
        let mut finished = None;
        loop {
            let mut exhausted = false;
            while running.len() < count {
                let Poll::Ready(next) = jobs.as_mut().poll_peek(context) else { break };
                exhausted = next.is_none();
                let weight = next.and_then(|job| job.as_ref().ok()).map_or(0, |(weight, _)| *weight);
                let load: u64 = running.iter().map(|(weight, _)| weight).sum();
                if exhausted || (!running.is_empty() && load + weight > budget) {
                    break;
                }
                if let Poll::Ready(Some(job)) = jobs.poll_next_unpin(context) {
                    running.push_back((weight, Task::spawn(async move { job?.1.await })));
                }
            }
            if finished.is_some() {
                return Poll::Ready(finished);
            }
            let Some((_, first)) = running.front_mut() else {
                return if exhausted { Poll::Ready(None) } else { Poll::Pending };
            };
            // Once more round the loop, so that the next job runs while this result is in use.
            finished = Some(std::task::ready!(first.poll_unpin(context)));
            running.pop_front();
        }
    })
}
