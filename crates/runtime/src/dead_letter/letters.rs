//! Writes dead letters: one line of JSON for each row, with its stream, its version and why it was set aside.
//!
//! Invariant: a file is named for its batch and its contents. So a replay writes the same file again, and no other
//! batch overwrites it.

use arrow::array::RecordBatch;
use deltatap_core::{Error, Label, Result, StreamId};
use deltatap_format::JsonRows;
use deltatap_storage::{Location, classify};
use object_store::ObjectStoreExt;
use serde_json::json;
use tracing::warn;

use crate::naming::{file_name, fingerprint};

/// The `dead_letter` setting: where a stream's refused rows go.
#[derive(Debug, Clone)]
pub struct DeadLetterSettings {
    pub folder: Location,
    /// The most rows to set aside from one batch, together with the batches just before it that delivered none.
    pub limit: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SetAside {
    pub(crate) rows: u64,
    /// How many of `rows` got as far as the sink.
    pub(crate) refused_by_sink: u64,
}

/// The letters of one batch.
pub(super) struct Letters {
    settings: DeadLetterSettings,
    stream: StreamId,
    /// Where the batch ends.
    label: Label,
    /// How many rows of earlier batches count towards the limit.
    earlier: u64,
    unstored: Vec<String>,
    pub(super) count: SetAside,
}

pub(super) struct LetterFile {
    location: Location,
    label: Label,
    lines: Vec<String>,
}

impl Letters {
    pub(super) fn new(settings: DeadLetterSettings, stream: StreamId, label: Label, earlier: u64) -> Self {
        Self { settings, stream, label, earlier, unstored: Vec::new(), count: SetAside::default() }
    }

    /// Adds a letter for each row. Fails if that makes more than the limit allows.
    pub(super) fn add(&mut self, rows: &RecordBatch, operations: Vec<&str>, reason: &str) -> Result<()> {
        let limit = self.settings.limit;
        self.count.rows += rows.num_rows() as u64;
        if rows.num_rows() > 0 && self.earlier + self.count.rows > limit {
            let message = format!("{}: more than {limit} rows were refused: {reason}", self.label.phrase());
            return Err(Error::failed(message)
                .help("repair the target, or leave such rows out with `where`, or raise `limit` under `dead_letter`"));
        }
        let data = JsonRows::new(rows)?;
        let StreamId { pipeline, sink, table } = &self.stream;
        for (row, operation) in operations.into_iter().enumerate() {
            let about = json!({
                "pipeline": pipeline, "sink": sink, "table": table, "version": self.label, "operation": operation,
                "reason": reason,
            })
            .to_string();
            // The row is spliced in as text, because a JSON value could not hold every digit of a decimal.
            let mut values = Vec::new();
            data.write(row, &mut values);
            let values = String::from_utf8_lossy(&values);
            let unclosed = &about[..about.len() - 1];
            self.unstored.push(format!("{unclosed},\"row\":{values}}}\n"));
        }
        Ok(())
    }

    /// The letters that were added since the last call, if there are any.
    pub(super) fn take_file(&mut self, batch_id: &str) -> Result<Option<LetterFile>> {
        let mut lines = std::mem::take(&mut self.unstored);
        if lines.is_empty() {
            return Ok(None);
        }
        lines.sort();
        let number = self.label.number().unwrap_or_default();
        let name = format!("{}/{number:020}-{}.jsonl", file_name(&self.stream), fingerprint(&(batch_id, &lines)));
        Ok(Some(LetterFile { location: self.settings.folder.join(&name)?, label: self.label.clone(), lines }))
    }
}

impl LetterFile {
    pub(super) async fn store(self) -> Result<()> {
        let Self { location: file, label, lines } = self;
        let written = file.store().put(file.prefix(), lines.concat().into()).await;
        written.map_err(|error| classify(&file, error).about("cannot write the dead letters"))?;
        let rows = lines.len();
        warn!(version = label.number(), at = label.text(), rows, %file, "set aside rows that cannot be delivered");
        Ok(())
    }
}
