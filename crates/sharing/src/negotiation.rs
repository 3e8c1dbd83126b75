//! What the client tells the server that it can handle.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Format, wire::Capabilities};

pub(crate) struct ClientCapabilities {
    /// In lower case.
    reader_features: Vec<String>,
    invites_asynchronous: AtomicBool,
}

impl ClientCapabilities {
    pub(crate) fn new(reader_features: Vec<String>, invites_asynchronous: bool) -> Self {
        Self { reader_features, invites_asynchronous: invites_asynchronous.into() }
    }

    /// The capabilities to send with a request. Unless the request names a `format`, the delta format is offered only
    /// if the caller handles a reader feature.
    pub(crate) fn offer(&self, format: Option<Format>) -> Capabilities {
        let formats = match format {
            Some(format) => vec![format],
            None if self.reader_features.is_empty() => vec![Format::Parquet],
            None => vec![Format::Delta, Format::Parquet],
        };
        Capabilities { formats, reader_features: self.reader_features.clone(), ..Default::default() }
    }

    /// Whether a query invites an asynchronous answer from its first attempt on.
    pub(crate) fn invites_asynchronous(&self) -> bool {
        self.invites_asynchronous.load(Relaxed)
    }

    /// Call this once the server turns out to need asynchronous queries.
    pub(crate) fn always_invite_asynchronous(&self) {
        self.invites_asynchronous.store(true, Relaxed);
    }
}
