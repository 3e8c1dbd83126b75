//! The names that a stream's progress may be stored under.
//!
//! Besides its own id, a stream has former names: those that `renamed_from` gives, and its own id with the table in
//! another letter case.

use deltatap_core::{StreamId, same_name};

pub(crate) struct StreamNames {
    own: StreamId,
    renamed_from: Vec<StreamId>,
}

impl StreamNames {
    /// `renamed_from` is `pipeline/sink`, or a single name that may be either of the two.
    pub(crate) fn new(own: StreamId, renamed_from: Option<&str>) -> Self {
        let id = |pipeline: &str, sink: &str| StreamId { pipeline: pipeline.into(), sink: sink.into(), ..own.clone() };
        let renamed_from = match renamed_from {
            None => Vec::new(),
            Some(name) => match name.split_once('/') {
                Some((pipeline, sink)) => vec![id(pipeline, sink)],
                None => vec![id(&own.pipeline, name), id(name, &own.sink)],
            },
        };
        Self { own, renamed_from }
    }

    pub(crate) fn own(&self) -> &StreamId {
        &self.own
    }

    /// The ids that `renamed_from` may stand for, other than the stream's own.
    pub(crate) fn renamed_from(&self) -> impl Iterator<Item = &StreamId> {
        self.renamed_from.iter().filter(|id| **id != self.own)
    }

    /// Whether `other` is a former name. With `renamed_from` the table's name is not compared, since a provider may
    /// rename a table or a user may move one.
    pub(crate) fn was_called(&self, other: &StreamId) -> bool {
        let has_names_of = |id: &StreamId| id.pipeline == other.pipeline && id.sink == other.sink;
        let is_respelt = has_names_of(&self.own) && same_name(&self.own.table, &other.table);
        is_respelt || self.renamed_from.iter().any(has_names_of)
    }
}
