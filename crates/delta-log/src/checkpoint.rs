//! Reads checkpoints of every layout. Their rows go through JSON, so that actions are defined once.

use arrow::{array::RecordBatch, json::LineDelimitedWriter};
use deltatap_core::{Result, tasks::blocking};
use deltatap_storage::{Location, classify};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::arrow::ProjectionMask;

use crate::{ParquetFile, commit::Actions};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Header,
    /// All but the removes.
    Everything,
    Tombstones,
}

/// Gives `take` the checkpoint's actions, a piece at a time.
pub(crate) async fn read(
    folder: &Location,
    parts: &[ObjectMeta],
    wanted: Wanted,
    take: &mut (dyn FnMut(Actions) + Send),
) -> Result<()> {
    let mut sidecars = Vec::new();
    for part in parts {
        let file = File { location: folder.join(part.location.filename().unwrap_or_default())?, size: part.size };
        file.read(wanted, &mut |mut actions| {
            sidecars.append(&mut actions.sidecars);
            take(actions);
        })
        .await?;
    }
    if wanted != Wanted::Header {
        for sidecar in sidecars {
            let location = folder.join("_sidecars")?.resolve(&sidecar.path)?;
            File { location, size: sidecar.size_in_bytes }.read(wanted, take).await?;
        }
    }
    Ok(())
}

struct File {
    location: Location,
    size: u64,
}

impl File {
    async fn read(&self, wanted: Wanted, take: &mut (dyn FnMut(Actions) + Send)) -> Result<()> {
        let Self { location, size } = self;
        if location.prefix().extension() == Some("json") {
            let json = location.store().get_range(location.prefix(), 0..*size).await;
            let json = json.map_err(|error| classify(location, error))?;
            take(blocking(move || Actions::parse(&json)).await.map_err(|error| error.about(location))?);
            return Ok(());
        }
        let unreadable = |error| ParquetFile::unreadable(location, error);
        let builder = ParquetFile::open(location, *size).await?;
        let columns = builder.parquet_schema().columns().iter().enumerate();
        let leaves = columns.filter(|(_, column)| is_wanted(column.path().parts(), wanted)).map(|(index, _)| index);
        let mask = ProjectionMask::leaves(builder.parquet_schema(), leaves);
        let mut batches = builder.with_projection(mask).with_batch_size(4096).build().map_err(unreadable)?;
        while let Some(batch) = batches.try_next().await.map_err(unreadable)? {
            take(blocking(move || to_actions(&batch)).await.map_err(|error| error.about(location))?);
        }
        Ok(())
    }
}

fn is_wanted(path: &[String], wanted: Wanted) -> bool {
    let [action, field, ..] = path else { return false };
    match (action.as_str(), wanted) {
        ("protocol" | "metaData", _) | ("txn" | "sidecar", Wanted::Everything) => true,
        ("sidecar", Wanted::Tombstones) => true,
        ("add", Wanted::Everything) | ("remove", Wanted::Tombstones) => !field.ends_with("_parsed") && field != "tags",
        _ => false,
    }
}

fn to_actions(batch: &RecordBatch) -> Result<Actions> {
    let mut writer = LineDelimitedWriter::new(Vec::new());
    writer.write(batch)?;
    Actions::parse(&writer.into_inner())
}
