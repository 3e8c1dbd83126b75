//! What a writer shares with its staged batches: the claim on the stream, and the table's description.

use std::sync::{Arc, Mutex};

use deltatap_core::{Error, ErrorKind, Result};

use crate::{
    connect::{Lease, Transaction},
    error::breaks_foreign_key,
    foreign_keys::{self, ForeignKeyWait},
    progress::{StreamClaim, TableDescription},
    settings::TableSettings,
};

pub(crate) struct ClaimedStream {
    claim: StreamClaim,
    settings: Arc<TableSettings>,
    foreign_key_wait: Arc<ForeignKeyWait>,
    /// The table as of the last commit, or of the last `prepare` if that came later.
    description: Mutex<TableDescription>,
}

impl ClaimedStream {
    pub(crate) fn new(claim: StreamClaim, settings: Arc<TableSettings>, foreign_key_wait: Arc<ForeignKeyWait>) -> Self {
        Self { claim, settings, foreign_key_wait, description: Mutex::default() }
    }

    pub(crate) fn claim(&self) -> &StreamClaim {
        &self.claim
    }

    pub(crate) fn settings(&self) -> &TableSettings {
        &self.settings
    }

    /// Starts a transaction that a later writer of this stream can find and end.
    pub(crate) async fn begin(&self, lease: &Arc<Lease>) -> Result<Transaction> {
        lease.begin(&self.claim.connection_name()).await
    }

    pub(crate) fn description(&self) -> TableDescription {
        self.description.lock().expect("no holder panics").clone()
    }

    pub(crate) fn set_description(&self, description: TableDescription) {
        *self.description.lock().expect("no holder panics") = description;
    }

    /// Call this when a batch has been committed, with the description that was committed with it.
    pub(crate) fn batch_committed(&self, description: TableDescription) {
        self.set_description(description);
        self.foreign_key_wait.end();
    }

    /// Replaces an error by its real reason, if there is one. A takeover first shows as a cut connection, or as a clash
    /// with the newer writer's rows. A broken foreign key may only mean that another stream is behind.
    pub(crate) async fn explain<T>(&self, lease: &Arc<Lease>, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if error.kind() != ErrorKind::Replaced => {
                Err(self.find_reason(lease, &error).await.ok().flatten().unwrap_or(error))
            }
            outcome => outcome,
        }
    }

    async fn find_reason(&self, lease: &Arc<Lease>, error: &Error) -> Result<Option<Error>> {
        let transaction = self.begin(lease).await?;
        let reason = if self.claim.is_replaced(&transaction).await? {
            Some(Error::replaced())
        } else if breaks_foreign_key(error) {
            foreign_keys::reason_to_wait(&transaction, &self.settings, &self.foreign_key_wait, error).await?
        } else {
            None
        };
        transaction.commit().await.map(|()| reason)
    }
}
