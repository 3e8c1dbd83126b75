//! Keeps track of a batch that a sink without positions sends in several requests.
//!
//! Suppose that an endpoint allows three requests a minute. If each retry began at a batch's first request, the fourth
//! would never get through. So the checkpoint counts the rows that were accepted, and a replay leaves them out.
//!
//! Invariant: a batch with the same id has the same rows in the same order. That is what makes skipping rows safe.

use std::{pin::pin, time::Duration};

use deltatap_core::{ErrorKind, MicroBatch, Receipt, Result};
use tracing::debug;

use super::slices::without_first;
use crate::progress::Progress;

/// A crash repeats the requests of about this long.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct BatchReceipt {
    batch_id: String,
    receipt: Receipt,
}

impl BatchReceipt {
    /// Returns the rows that the target has not accepted yet, and the receipt that the sink will add to.
    pub(super) fn resume(batch: MicroBatch, progress: &Progress) -> (MicroBatch, Self) {
        let accepted = progress.committer().accepted(&batch.id);
        let receipt = Receipt::starting_at(accepted);
        let ours = Self { batch_id: batch.id.clone(), receipt: receipt.clone() };
        (MicroBatch { rows: without_first(accepted.rows, batch.rows), receipt, ..batch }, ours)
    }

    /// Waits for `sending`. The receipt is saved every second meanwhile, and once more if the sending fails.
    pub(super) async fn keep_while<T>(
        &self,
        sending: impl Future<Output = Result<T>>,
        progress: &mut Progress,
    ) -> Result<T> {
        let mut sending = pin!(sending);
        loop {
            match tokio::time::timeout(SAVE_INTERVAL, &mut sending).await {
                Ok(Ok(sent)) => return Ok(sent),
                Ok(Err(error)) => {
                    self.save(progress).await?;
                    return Err(error);
                }
                Err(_still_sending) => self.save(progress).await?,
            }
        }
    }

    async fn save(&self, progress: &mut Progress) -> Result<()> {
        let accepted = self.receipt.accepted();
        if accepted == progress.committer().accepted(&self.batch_id) {
            return Ok(());
        }
        match progress.save_accepted(&self.batch_id, accepted).await {
            // The worst that can follow is a request sent twice, so the batch goes on.
            Err(error) if error.kind() == ErrorKind::Transient => {
                debug!(%error, "cannot save a batch's progress");
                Ok(())
            }
            outcome => outcome,
        }
    }
}
