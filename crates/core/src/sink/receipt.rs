//! How far into a batch a target has got, when it takes the batch in several requests and cannot store a position.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

/// The start of a batch, which its target has accepted. The checkpoint stores it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    pub rows: u64,
    /// How many requests those rows went in.
    pub requests: u64,
}

/// A count that a sink adds to while the runtime reads it.
#[derive(Debug, Clone, Default)]
pub struct Receipt(Arc<Mutex<Accepted>>);

impl Receipt {
    pub fn starting_at(accepted: Accepted) -> Self {
        Self(Arc::new(Mutex::new(accepted)))
    }

    /// Records that the target has accepted one more request, which held the batch's next `rows`.
    pub fn add_request(&self, rows: u64) {
        let mut accepted = self.0.lock().expect("no holder panics");
        accepted.rows += rows;
        accepted.requests += 1;
    }

    pub fn accepted(&self) -> Accepted {
        *self.0.lock().expect("no holder panics")
    }
}
