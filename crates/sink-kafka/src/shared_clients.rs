//! The clients that do not produce: one admin client and two readers.
//!
//! All the streams that reach a cluster with the same settings share one set. So looking at a topic costs a few small
//! requests and no new connection.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, OnceLock, Weak},
    time::{Duration, Instant},
};

use deltatap_core::{Error, ErrorKind, Result};
use rdkafka::admin::AdminClient;

use crate::{
    client::{self, ClientEvents},
    config::{ClientsKey, KafkaSettings},
    progress_cache::ProgressCache,
    reader::PartitionReader,
    threads::DropLater,
};

/// Nothing polls these clients between uses, so their log lines pile up until they are replaced.
const LONGEST_LIFE: Duration = Duration::from_secs(600);
/// Many streams meet the same fault at once, and one new set of clients serves them all.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct SharedClients {
    state: Mutex<ConnectionState>,
    progress_cache: ProgressCache,
    replica_warning: OnceLock<()>,
}

#[derive(Default)]
enum ConnectionState {
    #[default]
    Disconnected,
    Connected(Arc<Clients>),
    Failed {
        at: Instant,
        error: Error,
    },
}

pub(crate) struct Clients {
    pub(crate) admin: DropLater<AdminClient<ClientEvents>>,
    pub(crate) committed: PartitionReader,
    pub(crate) uncommitted: PartitionReader,
    pub(crate) broker_count: usize,
    created: Instant,
}

impl SharedClients {
    /// The set that other sinks with such settings already use, or else a new one. It does not connect.
    pub(crate) fn of(settings: &KafkaSettings) -> Arc<Self> {
        static ALL: LazyLock<Mutex<HashMap<ClientsKey, Weak<SharedClients>>>> = LazyLock::new(Mutex::default);
        let mut all = ALL.lock().unwrap();
        all.retain(|_, shared| shared.strong_count() > 0);
        let existing = all.entry(settings.clients_key()).or_default();
        existing.upgrade().unwrap_or_else(|| {
            let shared = Arc::default();
            *existing = Arc::downgrade(&shared);
            shared
        })
    }

    /// Connects if need be. Streams that waited while another failed to connect get its error.
    pub(crate) fn clients(&self, settings: &Arc<KafkaSettings>) -> Result<Arc<Clients>> {
        let asked = Instant::now();
        let mut state = self.state.lock().unwrap();
        match &*state {
            ConnectionState::Connected(clients) if clients.created.elapsed() < LONGEST_LIFE => {
                return Ok(clients.clone());
            }
            ConnectionState::Failed { at, error } if *at > asked => return Err(copy_of(error)),
            _ => {}
        }
        let outcome = Clients::connect(settings).map(Arc::new);
        *state = match &outcome {
            Ok(clients) => ConnectionState::Connected(clients.clone()),
            Err(error) => ConnectionState::Failed { at: Instant::now(), error: copy_of(error) },
        };
        outcome
    }

    pub(crate) fn progress_cache(&self) -> &ProgressCache {
        &self.progress_cache
    }

    /// Calls `warn` only for the first stream that finds the progress topic short of replicas.
    pub(crate) fn warn_of_replicas_once(&self, warn: impl FnOnce()) {
        self.replica_warning.get_or_init(warn);
    }

    /// After a transient error the clients are dropped, and the next caller connects again from `brokers`. That finds
    /// a cluster that has moved, or says why it cannot be reached.
    pub(crate) fn note_error(&self, error: &Error) {
        // Whoever holds the lock may be connecting already.
        if error.kind() == ErrorKind::Transient
            && let Ok(mut state) = self.state.try_lock()
            && matches!(&*state, ConnectionState::Connected(clients) if clients.created.elapsed() > SHORTEST_LIFE)
        {
            *state = ConnectionState::Disconnected;
        }
    }
}

impl Clients {
    fn connect(settings: &Arc<KafkaSettings>) -> Result<Self> {
        let committed = PartitionReader::committed(settings)?;
        let uncommitted = PartitionReader::uncommitted(settings)?;
        let admin = DropLater::new(client::create(settings, &settings.admin())?);
        let broker_count = committed.contact()?;
        Ok(Self { admin, committed, uncommitted, broker_count, created: Instant::now() })
    }
}

fn copy_of(error: &Error) -> Error {
    let copy = Error::new(error.kind(), error.to_string());
    let copy = error.key_path().iter().rev().fold(copy, Error::at);
    error.remedy().into_iter().fold(copy, Error::help)
}
