//! The one thread that writes to the console, so that streams never cut into each other's lines.
//!
//! It is not one of tokio's blocking threads, because tokio waits for those at exit, and a write to a pipe that nobody
//! reads never ends.

use std::{io, thread};

use deltatap_core::{Error, Result};
use tokio::sync::{mpsc, oneshot};

#[derive(Clone)]
pub(crate) struct Printer(mpsc::Sender<PrintJob>);

struct PrintJob {
    lines: Vec<u8>,
    done: oneshot::Sender<io::Result<()>>,
}

impl Printer {
    pub(crate) fn start(mut out: impl io::Write + Send + 'static) -> Self {
        let (jobs, mut queue) = mpsc::channel(1);
        let printer = Self(jobs);
        thread::spawn(move || {
            while let Some(PrintJob { lines, done }) = queue.blocking_recv() {
                // A stream that has stopped waiting needs no answer.
                let _ = done.send(out.write_all(&lines).and_then(|()| out.flush()));
            }
        });
        printer
    }

    /// Writes whole lines and flushes them.
    pub(crate) async fn print(&self, lines: Vec<u8>) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        // If the thread is gone, `done` is dropped and the wait below fails.
        let _ = self.0.send(PrintJob { lines, done }).await;
        outcome.await.map_err(io::Error::other).flatten().map_err(|cause| {
            Error::failed("cannot write to standard output")
                .caused_by(cause)
                .help("keep the program that reads it running; the next run prints this batch again")
        })
    }
}
