//! Reports how each stream of a command ended, and works out the exit code.

use std::collections::HashSet;

use deltatap_core::{ErrorKind, Result, StreamId};

use super::App;
use crate::{Pipeline, exit::Exit};

pub(super) struct Outcomes<'a> {
    app: &'a App,
    exit: Option<Exit>,
    /// The messages that were printed in full already.
    reported: HashSet<String>,
}

impl<'a> Outcomes<'a> {
    pub(super) fn new(app: &'a App) -> Self {
        Self { app, exit: None, reported: HashSet::new() }
    }

    /// Counts the end of a stream, and reports it if it is an error.
    pub(super) fn record<T>(&mut self, pipeline: &Pipeline<'_>, stream: &StreamId, outcome: Result<T>) -> Option<T> {
        self.unless_failed(pipeline, stream, outcome).inspect(|_| self.count(Exit::Done))
    }

    /// As [`record`](Self::record), for a step such as setting a stream up. A success is not counted, because the
    /// stream goes on.
    pub(super) fn unless_failed<T>(
        &mut self,
        pipeline: &Pipeline<'_>,
        stream: &StreamId,
        outcome: Result<T>,
    ) -> Option<T> {
        let error = match outcome {
            Ok(result) => return Some(result),
            Err(error) => pipeline.locate(stream, error),
        };
        self.count(Exit::of(&error));
        if error.kind() == ErrorKind::Replaced {
            tracing::warn!("{stream}: {error:#}");
        } else if self.reported.insert(error.to_string()) {
            self.app.logging.report(&format!("{stream}: {error:#}"));
        } else {
            // A fault of the source or of a sink's server stops all of its streams in the same words.
            self.app.logging.report(&format!("{stream}: stopped for the same reason"));
        }
        None
    }

    pub(super) fn count(&mut self, exit: Exit) {
        self.exit = Some(self.exit.map_or(exit, |earlier| earlier.and(exit)));
    }

    pub(super) fn has_any_ended(&self) -> bool {
        self.exit.is_some()
    }

    pub(super) fn exit(&self) -> Exit {
        self.exit.unwrap_or(Exit::Done)
    }
}
