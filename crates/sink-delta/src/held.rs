//! Reads a mirror back, at the version of the table that its position was read from.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use deltatap_core::{Error, Held, Layout, Reader, Result, TargetState, find_column};
use deltatap_lake::conform;
use futures::StreamExt;

use crate::{ledger::Ledger, reader::live_rows};

pub(crate) struct DeltaReader {
    pub(crate) ledger: Ledger,
    pub(crate) state: TargetState,
}

#[async_trait]
impl Reader for DeltaReader {
    fn state(&self) -> &TargetState {
        &self.state
    }

    async fn rows(mut self: Box<Self>, layout: &Layout) -> Result<Held> {
        let table = self.ledger.table()?;
        let stored = table.header().metadata.schema()?.to_arrow();
        let find = |name: &str| {
            find_column(&stored, name).map_err(|_| {
                Error::failed(format!("{} has no column `{name}`", table.root()))
                    .help("run `deltatap reset`, and the next run adds and fills it")
            })
        };
        let columns = layout.schema.fields().iter().map(|field| find(field.name())).collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(stored.project(&columns)?);
        let with_key: Vec<_> = (0..columns.len()).chain(layout.key.iter().copied()).collect();
        let rows = live_rows(table.root(), table.snapshot.files().cloned().collect(), &schema);
        Ok(Held {
            rows: rows.map(move |rows| Ok(rows?.project(&with_key)?)).boxed(),
            as_held: Box::new(move |rows: &RecordBatch| conform(rows, &schema)),
        })
    }
}
