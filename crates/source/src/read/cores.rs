//! Shares the cores between the row groups that are being decoded. More threads than cores would only take turns.

use std::sync::atomic::{AtomicUsize, Ordering};

use deltatap_core::{
    Rows,
    tasks::{all_cores, cores},
};
use futures::StreamExt;

/// How many row groups hold a share, in the whole process.
static DECODING: AtomicUsize = AtomicUsize::new(0);

/// One row group's share of the cores. Dropping it gives the share back.
pub(super) struct CoreShare {
    /// How many threads the row group may use.
    pub(super) lanes: usize,
}

impl CoreShare {
    pub(super) fn claim() -> Self {
        let decoding = DECODING.fetch_add(1, Ordering::Relaxed) + 1;
        Self { lanes: (all_cores() / decoding).clamp(1, cores()) }
    }

    /// Keeps the share until `rows` is dropped.
    pub(super) fn until_the_end_of(self, rows: Rows) -> Rows {
        let keep = move |_: &_| {
            let _share = &self;
        };
        rows.inspect(keep).boxed()
    }
}

impl Drop for CoreShare {
    fn drop(&mut self) {
        DECODING.fetch_sub(1, Ordering::Relaxed);
    }
}
