//! Reads checkpoints of every layout. Their rows go through JSON, so that actions are defined once.

use std::{ops::Range, sync::Arc};

use arrow::{array::RecordBatch, json::LineDelimitedWriter};
use bytes::Bytes;
use deltatap_core::{Error, Result, tasks::blocking};
use deltatap_storage::{Location, classify};
use futures::{FutureExt, TryStreamExt, future::BoxFuture};
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::{
    arrow::{
        ParquetRecordBatchStreamBuilder, ProjectionMask, arrow_reader::ArrowReaderOptions,
        async_reader::AsyncFileReader,
    },
    errors::{ParquetError, Result as ParquetResult},
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
};

use crate::commit::Actions;

const FOOTER_GUESS: usize = 64 << 10;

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

#[derive(Clone)]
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
        let unreadable = |error| match error {
            ParquetError::External(cause) if cause.is::<object_store::Error>() => {
                classify(location, *cause.downcast().expect("the type was just checked"))
            }
            other => Error::failed(format!("the checkpoint {location} is damaged")).caused_by(other),
        };
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder =
            ParquetRecordBatchStreamBuilder::new_with_options(self.clone(), options).await.map_err(unreadable)?;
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

impl AsyncFileReader for File {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { self.location.store().get_range(self.location.prefix(), range).await.map_err(external) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.location.store().get_ranges(self.location.prefix(), &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let (reader, size) = (ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_GUESS)), self.size);
        async move { reader.load_and_finish(self, size).await.map(Arc::new) }.boxed()
    }
}

fn external(error: object_store::Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}
