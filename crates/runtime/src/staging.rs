//! Hands a batch to a writer, unless the batch is empty and so has nothing to say.

use std::pin::Pin;

use deltatap_core::{MicroBatch, Result, Staged, Write, Writer};
use futures::StreamExt;

/// `None` if the batch has no rows and would have no effect. An empty `Replace` or `Load` does have one.
pub(crate) async fn stage(writer: &dyn Writer, batch: MicroBatch) -> Result<Option<Box<dyn Staged>>> {
    // Waiting for the first rows here also keeps a sink's transaction from idling through a sort.
    let mut rows = batch.rows.peekable();
    let is_empty = Pin::new(&mut rows).peek().await.is_none();
    if is_empty && matches!(batch.write, Write::Append | Write::Merge) {
        return Ok(None);
    }
    writer.stage(MicroBatch { rows: rows.boxed(), ..batch }).await.map(Some)
}
