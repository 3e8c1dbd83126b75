//! Reads a mirror back, to compare it with its source.

use arrow::array::RecordBatch;
use async_trait::async_trait;

use crate::{Layout, Result, Rows, TargetState};

/// A target as it was at one moment, whatever is committed to it afterwards.
#[async_trait]
pub trait Reader: Send {
    fn state(&self) -> &TargetState;

    async fn rows(self: Box<Self>, layout: &Layout) -> Result<Held>;
}

/// The rows that a target holds, in any form in which equal values have equal bytes.
pub struct Held {
    /// The layout's columns in that form, and then the key's columns again, in a form that people can read.
    pub rows: Rows,
    /// Gives the layout's columns in that form, for rows of the source.
    pub as_held: AsHeld,
}

pub type AsHeld = Box<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send>;
