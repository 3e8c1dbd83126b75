//! Reads the table's own data files, whoever wrote them, a row group at a time.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, StringArray, UInt32Array},
    compute::{CastOptions, cast_with_options, filter_record_batch, not, take},
    datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit},
};
use bytes::Bytes;
use deltatap_core::{
    Error, Result, Rows, find_field,
    tasks::{blocking, spawned},
};
use deltatap_delta_log::Add;
use deltatap_lake::conform;
use deltatap_storage::{Location, classify};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future::BoxFuture, stream};
use object_store::ObjectStoreExt;
use parquet::{
    arrow::{
        ParquetRecordBatchStreamBuilder, ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader},
        async_reader::{AsyncFileReader, ParquetRecordBatchStream},
    },
    basic::Type as Physical,
    errors::{ParquetError, Result as ParquetResult},
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
};
use roaring::RoaringTreemap;

/// One request fetches the footer, and all of a small file.
const TAIL_BYTES: u64 = 128 << 10;
const FILES_OPENED_AHEAD: usize = 8;
const BATCH_BYTES: i64 = 1 << 20;
const BATCH_ROWS: Range<i64> = 64..16_384;

pub(crate) struct FileReader {
    file: Location,
    schema: SchemaRef,
    /// The partition columns of `schema`, each with its one value.
    constants: Vec<(usize, ArrayRef)>,
    groups: ParquetRecordBatchStream<Stored>,
    group: Option<ParquetRecordBatchReader>,
    position: u64,
    pub(crate) rows: u64,
    /// The positions that the file's deletion vector marks.
    pub(crate) deleted: RoaringTreemap,
}

/// Opens files in order, a few ahead of their use.
pub(crate) fn open_all(
    root: &Location,
    files: Vec<Add>,
    schema: &SchemaRef,
) -> impl Stream<Item = Result<FileReader>> + use<> {
    let (root, schema) = (root.clone(), schema.clone());
    let open = move |file| {
        let (root, schema) = (root.clone(), schema.clone());
        spawned(async move { FileReader::open(&root, &file, schema).await })
    };
    stream::iter(files).map(open).buffered(FILES_OPENED_AHEAD)
}

/// The rows of `files` that are not deleted.
pub(crate) fn live_rows(root: &Location, files: Vec<Add>, schema: &SchemaRef) -> Rows {
    let next = |mut file: FileReader| async { Result::<_>::Ok(file.next_live().await?.map(|rows| (rows, file))) };
    open_all(root, files, schema).map_ok(move |file| stream::try_unfold(file, next)).try_flatten().boxed()
}

/// Which of the `count` rows from `first` on are among `positions`.
pub(crate) fn marked(positions: &RoaringTreemap, first: u64, count: usize) -> BooleanArray {
    let mut marks = BooleanBufferBuilder::new(count);
    marks.append_n(count, false);
    let mut positions = positions.iter();
    positions.advance_to(first);
    positions
        .map(|position| (position - first) as usize)
        .take_while(|&row| row < count)
        .for_each(|row| marks.set_bit(row, true));
    marks.finish().into()
}

/// A partition value or a bound, as an array of one.
pub(crate) fn parse_value(text: Option<&str>, data_type: &DataType) -> Result<ArrayRef> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&StringArray::from(vec![text]), data_type, &exact)?)
}

impl FileReader {
    /// Rows will have `schema`, which is some of the table's columns.
    pub(crate) async fn open(root: &Location, add: &Add, schema: SchemaRef) -> Result<Self> {
        let file = root.resolve(&add.path)?;
        let tail = read(&file, add.size.saturating_sub(TAIL_BYTES)..add.size).await?;
        let mut stored = Stored { file: file.clone(), size: add.size, tail };
        let footer =
            stored.get_metadata(None).await.and_then(with_exact_times).map_err(|cause| unreadable(&file, cause))?;
        let mut constants = Vec::new();
        for (name, value) in &add.partition_values {
            if let Some(column) = find_field(schema.fields(), name) {
                let text = value.as_deref().filter(|text| !text.is_empty());
                constants.push((column, parse_value(text, schema.field(column).data_type())?));
            }
        }
        let columns = footer.schema().fields().iter().enumerate();
        let wanted = columns.filter(|(_, field)| find_field(schema.fields(), field.name()).is_some());
        let mask = ProjectionMask::roots(footer.parquet_schema(), wanted.map(|(column, _)| column));
        let rows = footer.metadata().file_metadata().num_rows();
        let bytes: i64 = footer.metadata().row_groups().iter().map(|group| group.total_byte_size()).sum();
        let batch_rows = (BATCH_BYTES * rows / bytes.max(1)).clamp(BATCH_ROWS.start, BATCH_ROWS.end);
        let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(stored, footer).with_projection(mask);
        let groups = builder.with_batch_size(batch_rows as usize).build().map_err(|cause| unreadable(&file, cause))?;
        let deleted = match &add.deletion_vector {
            Some(vector) => match vector.path()? {
                Some(path) => vector.decode(&read(&root.resolve(&path)?, vector.range()).await?)?,
                None => vector.decode(&[])?,
            },
            None => RoaringTreemap::new(),
        };
        Ok(Self { file, schema, constants, groups, group: None, position: 0, rows: rows as u64, deleted })
    }

    /// The next rows, deleted or not, and the position of the first.
    pub(crate) async fn next(&mut self) -> Result<Option<(u64, RecordBatch)>> {
        while self.position < self.rows {
            let group = match self.group.take() {
                Some(group) => Some(group),
                None => self.groups.next_row_group().await.map_err(|cause| unreadable(&self.file, cause))?,
            };
            let short = || ParquetError::EOF("it has fewer rows than its footer says".into());
            let mut group = group.ok_or_else(|| unreadable(&self.file, short()))?;
            let (Some(batch), group) = blocking(move || Ok((group.next(), group))).await? else { continue };
            let batch = conform(&batch.map_err(|cause| unreadable(&self.file, cause.into()))?, &self.schema)?;
            let (schema, mut columns, count) = batch.into_parts();
            for (column, value) in &self.constants {
                columns[*column] = take(value, &UInt32Array::from_value(0, count), None)?;
            }
            let first = self.position;
            (self.group, self.position) = (Some(group), first + count as u64);
            return Ok(Some((first, RecordBatch::try_new(schema, columns)?)));
        }
        Ok(None)
    }

    /// The next rows that are not deleted.
    pub(crate) async fn next_live(&mut self) -> Result<Option<RecordBatch>> {
        let Some((first, batch)) = self.next().await? else { return Ok(None) };
        Ok(Some(filter_record_batch(&batch, &not(&marked(&self.deleted, first, batch.num_rows()))?)?))
    }
}

/// INT96 times are read as nanoseconds by default, which reach only from 1677 to 2262.
fn with_exact_times(footer: Arc<ParquetMetaData>) -> ParquetResult<ArrowReaderMetadata> {
    fn in_micros(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, None) => DataType::Timestamp(TimeUnit::Microsecond, None),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(in_micros).collect()),
            DataType::List(item) => DataType::List(in_micros(item)),
            DataType::Map(entries, sorted) => DataType::Map(in_micros(entries), *sorted),
            other => other.clone(),
        };
        Arc::new((**field).clone().with_data_type(data_type))
    }
    let plain = ArrowReaderMetadata::try_new(footer.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    if plain.parquet_schema().columns().iter().all(|column| column.physical_type() != Physical::INT96) {
        return Ok(plain);
    }
    let schema = Schema::new(plain.schema().fields().iter().map(in_micros).collect::<Fields>());
    ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

async fn read(file: &Location, range: Range<u64>) -> Result<Bytes> {
    file.store().get_range(file.prefix(), range).await.map_err(|error| classify(file, error))
}

fn unreadable(file: &Location, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) if cause.is::<object_store::Error>() => {
            classify(file, *cause.downcast().expect("the type was just checked"))
        }
        other => Error::failed(format!("the table's file {file} is damaged"))
            .caused_by(other)
            .help("restore it from a backup"),
    }
}

struct Stored {
    file: Location,
    size: u64,
    tail: Bytes,
}

impl Stored {
    fn in_tail(&self, range: &Range<u64>) -> Option<Bytes> {
        let start = (range.start + self.tail.len() as u64).checked_sub(self.size)? as usize;
        (range.end <= self.size).then(|| self.tail.slice(start..start + (range.end - range.start) as usize))
    }
}

impl AsyncFileReader for Stored {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { Ok(self.get_byte_ranges(vec![range]).await?.remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move {
            if let Some(held) = ranges.iter().map(|range| self.in_tail(range)).collect() {
                return Ok(held);
            }
            let fetched = self.file.store().get_ranges(self.file.prefix(), &ranges).await;
            fetched.map_err(|error| ParquetError::External(Box::new(error)))
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let size = self.size;
        async move { ParquetMetaDataReader::new().load_and_finish(self, size).await.map(Arc::new) }.boxed()
    }
}
