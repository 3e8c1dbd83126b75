//! Runs deltalake's kernel on a table's log. The kernel lists the log, reads its commits and checkpoints, writes
//! checkpoints and finds the version for a time.
//!
//! Invariant: the kernel reaches storage only through our own store, so retries, proxies and trusted certificates
//! are set up in one place. A failure of that store is reported as such, and never as a damaged log.

mod batches;
pub(crate) mod configuration;
pub(crate) mod listing;
mod parquet;
pub(crate) mod replay;
mod store;
mod strict;

use std::sync::{Arc, LazyLock};

use delta_kernel::{Engine, EvaluationHandler, JsonHandler, ParquetHandler, StorageHandler};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltatap_core::{Error, Result, tasks::blocking};
use deltatap_storage::Location;
use tokio::{runtime::Runtime, sync::Semaphore};
use url::Url;

pub(crate) use self::{batches::adds, store::CommitForm};
use self::{parquet::CheckpointReader, store::KernelStore};

/// Limits how many kernel calls run at once. Each blocks a thread while it waits for the store, and the local store
/// needs a thread from the same pool. Without a limit, thousands of tables could take them all and wait for ever.
static CALLS: Semaphore = Semaphore::const_new(64);

/// The kernel's tasks get a runtime of their own, which never ends. The kernel panics if its runtime ends before it
/// does, as ours would when the process is stopped.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("delta-kernel").build());

/// The kernel sees every table at this address. The store behind it knows the real one.
static TABLE_URL: LazyLock<Url> = LazyLock::new(|| Url::parse("deltatap:///").expect("it is a URL"));

fn log_url() -> Url {
    TABLE_URL.join("_delta_log/").expect("it is a relative URL")
}

/// deltalake's engine, with our reader of Parquet checkpoints.
struct LogEngine {
    library: Arc<dyn Engine>,
    checkpoints: Arc<CheckpointReader>,
}

/// Runs `work` on a blocking thread. The outer error is a failure of the store. The inner one is any other error of
/// `work`, which usually means that the log is damaged.
pub(crate) async fn run<T: Send + 'static, E: Send + 'static>(
    folder: &Location,
    form: CommitForm,
    work: impl FnOnce(&dyn Engine) -> Result<T, E> + Send + 'static,
) -> Result<Result<T, E>> {
    let permit = CALLS.acquire().await.expect("the semaphore is never closed");
    let store = KernelStore::new(folder.clone(), form);
    blocking(move || {
        let _permit = permit;
        let outcome = work(&LogEngine::new(&store)?);
        match store.take_failure() {
            Some(failure) if outcome.is_err() => Err(failure),
            _ => Ok(outcome),
        }
    })
    .await
}

/// Turns the kernel's error about a file of the log into ours.
pub(crate) fn damaged(what: impl std::fmt::Display, mut cause: delta_kernel::Error) -> Error {
    while let delta_kernel::Error::Backtraced { source, .. } = cause {
        cause = *source;
    }
    Error::failed(format!("{what} is damaged")).caused_by(cause.to_string()).help("restore it from a backup")
}

impl LogEngine {
    fn new(store: &KernelStore) -> Result<Self> {
        let runtime = RUNTIME.as_ref().map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
        let _entered = runtime.enter();
        let adapter = Arc::new(store.clone());
        let log_store = default_logstore(adapter.clone(), adapter, &TABLE_URL, &StorageConfig::default());
        Ok(Self { library: log_store.engine(None), checkpoints: Arc::new(CheckpointReader(store.clone())) })
    }
}

impl Engine for LogEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.library.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.library.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.library.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        self.checkpoints.clone()
    }
}
