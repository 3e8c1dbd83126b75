//! What the supervisor has to show.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use deltatap_core::{Error, StreamId};
use deltatap_runtime::{Fault, Phase, Shard, Status, Stream, metrics::Report};

/// Stands for the sinks and the tables of a pipeline whose tables cannot be listed.
const ALL: &str = "*";

/// The streams of this process, running or ended, and those that it could not set up.
#[derive(Clone, Default)]
pub(crate) struct Board(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    entries: HashMap<StreamId, Entry>,
    shards: Vec<(String, Shard)>,
    is_complete: bool,
}

enum Entry {
    Stream(Arc<Stream>),
    Obstacle(Box<Status>),
}

impl Board {
    /// Says which part of a pipeline this process runs.
    pub(crate) fn add_shard(&self, pipeline: &str, shard: Shard) {
        self.contents().shards.push((pipeline.into(), shard));
    }

    pub(super) fn shards(&self) -> Vec<(String, Shard)> {
        self.contents().shards.clone()
    }

    pub(crate) fn add(&self, stream: Arc<Stream>) {
        self.contents().entries.insert(stream.id.clone(), Entry::Stream(stream));
    }

    /// For a stream that never ran, and so has no status of its own.
    pub(crate) fn add_obstacle(&self, id: StreamId, phase: Phase, error: &Error) {
        let mut status = Status::default();
        (status.phase, status.last_fault) =
            (phase, Some(Fault { message: format!("{error:#}"), at: SystemTime::now() }));
        self.contents().entries.insert(id, Entry::Obstacle(Box::new(status)));
    }

    pub(crate) fn listing_failed(&self, pipeline: &str, phase: Phase, error: &Error) {
        self.add_obstacle(StreamId { pipeline: pipeline.into(), sink: ALL.into(), table: ALL.into() }, phase, error);
    }

    pub(crate) fn listing_succeeded(&self, pipeline: &str) {
        self.forget(pipeline, ALL);
    }

    pub(crate) fn forget(&self, pipeline: &str, table: &str) {
        self.contents().entries.retain(|id, _| id.pipeline != pipeline || id.table != table);
    }

    /// Says that the first streams have all been added. From then on, an empty board means a shard with no table.
    pub(crate) fn complete(&self) {
        self.contents().is_complete = true;
    }

    pub(super) fn is_complete(&self) -> bool {
        self.contents().is_complete
    }

    /// In no order.
    pub(super) fn reports(&self) -> Vec<Report> {
        let report = |(id, entry): (&StreamId, &Entry)| match entry {
            Entry::Stream(stream) => Report {
                id: id.clone(),
                status: stream.status.borrow().clone(),
                token_expiry: stream.source().info().expires,
                batch_interval: stream.batch_interval(),
            },
            Entry::Obstacle(status) => Report::of_status(id.clone(), Status::clone(status)),
        };
        self.contents().entries.iter().map(report).collect()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("no panic holds the lock")
    }
}
