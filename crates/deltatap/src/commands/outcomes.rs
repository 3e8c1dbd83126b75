//! Reports how each stream of a command ended, and works out the exit code.

use std::collections::HashSet;

use deltatap_core::{Result, StreamId};

use super::App;
use crate::{Pipeline, exit::Exit};

pub(super) struct Outcomes<'a> {
    app: &'a App,
    exits: Vec<Exit>,
    reported: HashSet<String>,
}

impl<'a> Outcomes<'a> {
    pub(super) fn new(app: &'a App) -> Self {
        Self { app, exits: Vec::new(), reported: HashSet::new() }
    }

    pub(super) fn record<T>(&mut self, pipeline: &Pipeline, stream: &StreamId, outcome: Result<T>) -> Option<T> {
        self.exits.push(outcome.as_ref().map_or_else(Exit::of, |_| Exit::Done));
        let report = |error| {
            let error = pipeline.locate(stream, error);
            // A fault of the source stops every stream of it in the same words.
            let is_new = self.reported.insert(error.to_string());
            let message = if is_new { format!("{error:#}") } else { "stopped for the same reason".into() };
            self.app.logging.report(&format!("{stream}: {message}"));
        };
        outcome.map_err(report).ok()
    }

    pub(super) fn exit(self) -> Exit {
        Exit::of_all(self.exits)
    }
}
