//! Cuts one batch into several commits, for a sink whose transactions time out.

use std::{pin::Pin, sync::Arc};

use deltatap_core::Rows;
use futures::{StreamExt, TryStreamExt, future::ready, stream::Peekable};
use tokio::sync::Mutex;

#[derive(Clone)]
pub(crate) struct Slices(Arc<Mutex<Rest>>);

struct Rest {
    rows: Peekable<Rows>,
    /// Rows of the batch that come before `rows`.
    passed: u64,
}

impl Slices {
    /// The first `committed` rows are left out.
    pub(crate) fn new(rows: Rows, committed: u64) -> Self {
        let mut to_skip = committed;
        let rows = rows.try_filter_map(move |batch| {
            let skipped = to_skip.min(batch.num_rows() as u64);
            to_skip -= skipped;
            let left = batch.num_rows() - skipped as usize;
            ready(Ok((left > 0).then(|| batch.slice(skipped as usize, left))))
        });
        Self(Arc::new(Mutex::new(Rest { rows: rows.boxed().peekable(), passed: committed })))
    }

    /// Whole Arrow batches, until they come to `limit` bytes.
    pub(crate) fn next(&self, limit: usize) -> Rows {
        let slice = futures::stream::try_unfold((self.clone(), 0), move |(slices, bytes)| async move {
            if bytes >= limit {
                return Ok(None);
            }
            let mut rest = slices.0.lock().await;
            let Some(batch) = rest.rows.try_next().await? else { return Ok(None) };
            rest.passed += batch.num_rows() as u64;
            let bytes = bytes + batch.get_array_memory_size();
            Ok(Some((batch, (slices.clone(), bytes))))
        });
        slice.boxed()
    }

    /// How many of the batch's rows have been handed out, unless that is all of them.
    pub(crate) async fn partway(&self) -> Option<u64> {
        let mut rest = self.0.lock().await;
        Pin::new(&mut rest.rows).peek().await.is_some().then_some(rest.passed)
    }
}
