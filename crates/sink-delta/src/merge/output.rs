//! Writes a merge's data files, and its change files if the table has a change feed.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use deltatap_core::{ChangeType, Result};
use deltatap_delta_log::Action;
use deltatap_lake::{DataWriter, FileSpec, Partition, Staging};

use crate::{files, plan::TablePlan};

/// Where one merge puts its new files.
#[derive(Clone)]
pub(crate) struct MergeStaging {
    pub(crate) plan: Arc<TablePlan>,
    pub(crate) data: Staging,
    /// For the change files. `None` if the table has no change feed.
    pub(crate) feed: Option<Staging>,
}

/// The writers of one task of a merge. Several tasks may write to one [`MergeStaging`] at once.
pub(super) struct MergeOutput {
    pub(super) data: DataWriter,
    spec: Arc<FileSpec>,
    feed: Option<(DataWriter, Arc<FileSpec>)>,
}

impl MergeOutput {
    pub(super) fn new(staging: &MergeStaging) -> Result<Self> {
        let feed = staging.feed.as_ref().map(Staging::writer).transpose()?.zip(staging.plan.change_files.clone());
        Ok(Self { data: staging.data.writer()?, spec: staging.plan.files.clone(), feed })
    }

    /// Adds rows to the change feed, if the table has one. For rows that come from an existing file, pass its
    /// `partition`, so that the values keep their text.
    pub(super) async fn write_changes(
        &mut self,
        rows: &RecordBatch,
        changes: Vec<ChangeType>,
        partition: Option<&Arc<Partition>>,
    ) -> Result<()> {
        let Some((writer, spec)) = &mut self.feed else { return Ok(()) };
        let mut columns = rows.columns().to_vec();
        columns.push(Arc::new(StringArray::from_iter_values(changes.into_iter().map(ChangeType::as_str))));
        let rows = RecordBatch::try_new(spec.schema.clone(), columns)?;
        match partition {
            Some(partition) => writer.write_to(partition, rows).await,
            None => writer.write(rows).await,
        }
    }

    pub(super) async fn finish(self) -> Result<Vec<Action>> {
        let Self { data, spec, feed } = self;
        let changes = async {
            let Some((writer, spec)) = feed else { return Ok(Vec::new()) };
            Ok(writer.finish().await?.into_iter().map(|file| Action::Cdc(files::cdc(&spec, file))).collect())
        };
        let (written, changes) = tokio::try_join!(data.finish(), changes)?;
        Ok(written.into_iter().map(|file| Action::Add(files::add(&spec, file))).chain(changes).collect())
    }
}
