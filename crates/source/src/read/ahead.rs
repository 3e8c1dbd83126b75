//! Starts jobs before their results are needed, within a budget of memory.

use std::{collections::VecDeque, task::Poll};

use deltatap_core::{
    Result,
    tasks::{Task, spawned},
};
use futures::{FutureExt, Stream, StreamExt, stream};

use super::damage::damaged;

/// Runs jobs before their results are asked for, and gives the results in order.
///
/// Each job comes with a weight. At most `count` jobs are running or waiting to be taken, and their weights add up to
/// at most `budget`. A job that is heavier than that runs alone.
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
                    running.push_back((weight, spawned(async move { job?.1.await }).on_panic(damaged)));
                }
            }
            if finished.is_some() {
                return Poll::Ready(finished);
            }
            let Some((_, first)) = running.front_mut() else {
                return if exhausted { Poll::Ready(None) } else { Poll::Pending };
            };
            // The loop goes round once more before it returns, so that the next job runs while this result is in use.
            finished = Some(std::task::ready!(first.poll_unpin(context)));
            running.pop_front();
        }
    })
}
