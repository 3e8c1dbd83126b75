//! Keeps librdkafka's blocking calls off the async threads.
//!
//! Plain threads are used because Tokio waits for its blocking pool at exit, and a call to a dead broker takes long.

use std::{ops::Deref, thread};

use deltatap_core::{Error, Result};
use tokio::sync::oneshot;
use tracing::Span;

/// Starts `work` at once. It runs to its end even if the future is dropped.
pub(crate) fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (reply, outcome) = oneshot::channel();
    let span = Span::current();
    thread::spawn(move || drop(reply.send(span.in_scope(work))));
    async { outcome.await.map_err(|_| Error::failed("a Kafka thread ended early"))? }
}

/// Drops its value on another thread, since closing a client waits for the network.
pub(crate) struct DropLater<T: Send + 'static>(Option<T>);

impl<T: Send> DropLater<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub(crate) fn into_inner(mut self) -> T {
        self.0.take().expect("the value is taken only at the end")
    }
}

impl<T: Send> Deref for DropLater<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken only at the end")
    }
}

impl<T: Send> Drop for DropLater<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            thread::spawn(move || drop(value));
        }
    }
}
