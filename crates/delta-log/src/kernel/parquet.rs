//! Opens Parquet checkpoints for the kernel.
//!
//! Spark stores the times in a checkpoint's statistics as `INT96`. The library's reader takes those through
//! nanoseconds, which turns the year 9999 into 1816, and a file would then be skipped by a wrong bound.

use std::sync::Arc;

use delta_kernel::{
    DeltaResult, DeltaResultIteratorStatic, EngineData, Error, FileDataReadResultIterator, FileMeta, ParquetFooter,
    ParquetHandler, PredicateRef,
    engine::{
        arrow_conversion::TryFromArrow,
        arrow_utils::{fixup_parquet_read, parquet_read_plan},
    },
    schema::{SchemaRef, StructType},
};
use futures::executor::block_on;
use object_store_013::path::Path;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use url::Url;

use super::store::KernelStore;
use crate::{ParquetFile, arrow_footer};

const BATCH_ROWS: usize = 4096;

#[derive(Clone)]
pub(super) struct CheckpointReader(pub(super) KernelStore);

impl CheckpointReader {
    fn locate(&self, file: &FileMeta) -> DeltaResult<deltatap_storage::Location> {
        self.0.locate(Path::from_url_path(file.location.path())?.as_ref()).map_err(Error::generic)
    }

    fn open(&self, file: &FileMeta) -> DeltaResult<ParquetRecordBatchStreamBuilder<ParquetFile>> {
        let location = self.locate(file)?;
        let size = file.size;
        Ok(block_on(self.0.request(async move { ParquetFile::open(&location, size).await }))?)
    }

    fn read(&self, file: &FileMeta, schema: SchemaRef) -> DeltaResult<FileDataReadResultIterator> {
        let builder = self.open(file)?;
        let (order, mask) = parquet_read_plan(&schema, &arrow_footer(builder.metadata().clone())?)?;
        let builder = builder.with_projection(mask.unwrap_or_else(ProjectionMask::all));
        let mut groups = Some(builder.with_batch_size(BATCH_ROWS).build()?);
        let store = self.0.clone();
        let location = self.locate(file)?;
        let next_group = move || {
            let mut rest = groups.take()?;
            let location = location.clone();
            let fetched = block_on(store.request(async move {
                let group = rest.next_row_group().await.map_err(|cause| ParquetFile::unreadable(&location, cause))?;
                Ok(group.map(|group| (group, rest)))
            }));
            Some(fetched.transpose()?.map(|(group, rest)| {
                groups = Some(rest);
                group
            }))
        };
        let batches = flatten(std::iter::from_fn(next_group).map(|group| Ok(group?.map(|batch| Ok(batch?)))));
        Ok(Box::new(batches.map(move |batch| {
            Ok(Box::new(fixup_parquet_read(batch?, &order, None, None, Some(&schema))?) as Box<dyn EngineData>)
        })))
    }
}

/// The items of each inner iterator in turn, or the error that took its place.
fn flatten<T, I: Iterator<Item = DeltaResult<T>>>(
    outer: impl Iterator<Item = DeltaResult<I>>,
) -> impl Iterator<Item = DeltaResult<T>> {
    outer.flat_map(|inner| match inner {
        Ok(items) => Some(items).into_iter().flatten().chain(None),
        Err(error) => None.into_iter().flatten().chain(Some(Err(error))),
    })
}

impl ParquetHandler for CheckpointReader {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _hint: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        let reader = self.clone();
        let files = files.to_owned();
        Ok(Box::new(flatten(files.into_iter().map(move |file| reader.read(&file, schema.clone())))))
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> DeltaResult<ParquetFooter> {
        Ok(ParquetFooter { schema: Arc::new(StructType::try_from_arrow(self.open(file)?.schema().as_ref())?) })
    }

    fn write_parquet_file(&self, _: Url, _: DeltaResultIteratorStatic<Box<dyn EngineData>>) -> DeltaResult<()> {
        Err(Error::unsupported("a checkpoint is stored by the Delta sink, with a conditional write"))
    }
}
