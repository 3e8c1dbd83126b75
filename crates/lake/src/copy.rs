//! Copies the source's Parquet files into the target without decoding them.
//!
//! The pages are copied as they are, under a new footer. That footer has our own schema and none of the writer's
//! metadata. So an embedded Arrow or Spark schema, field ids and the names of list elements are left behind.
//!
//! Invariant: every file is examined before any is written. If one cannot be copied, none is.

use std::{mem::discriminant, sync::Arc};

use arrow::datatypes::DataType;
use bytes::Bytes;
use deltatap_core::{
    PlainFile, Result,
    tasks::{blocking, spawned},
};
use deltatap_delta_log::{WriterZone, calendar::Calendar};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::{
    arrow::{arrow_reader::ParquetRecordBatchReaderBuilder, parquet_to_arrow_schema},
    basic::{ConvertedType, Repetition, Type as Physical},
    file::{
        FOOTER_SIZE,
        metadata::{
            FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
            ParquetMetaDataWriter,
        },
        statistics::Statistics,
    },
    schema::types::{ColumnDescPtr, SchemaDescriptor, Type},
};

use crate::{DataFile, FileSpec, new_files::NewFiles, objects::REQUESTS_IN_FLIGHT, statistics::summarise};

/// How much of a file's end is fetched in the hope that it holds the whole footer.
const FOOTER_GUESS: u64 = 64 << 10;
const LARGEST_FOOTER: u64 = 16 << 20;
const RANGE_BYTES: u64 = 2 << 20;
const RANGES_IN_FLIGHT: usize = 3;
/// A batch up to this size costs next to nothing to decode, so it is copied only if it decodes. That finds text that is
/// not UTF-8, on which a reader or a later merge would fail.
const DECODED_BYTES: u64 = 256 << 10;
/// How `created_by` begins for Arrow before version 4, whose bounds of decimals can be wrong.
const MISORDERS_DECIMALS: &str = "parquet-cpp version";

/// A file that can be copied, and the footer that its copy gets.
struct CopyPlan {
    source: Arc<dyn PlainFile>,
    /// How many bytes come before the footer.
    pages: u64,
    footer: Bytes,
    statistics: String,
    rows: i64,
}

pub(crate) async fn copy(new_files: &Arc<NewFiles>, files: &[Arc<dyn PlainFile>]) -> Result<Option<Vec<DataFile>>> {
    let total: u64 = files.iter().map(|file| file.size()).sum();
    let FileSpec { partition_by, copied_sizes, .. } = &**new_files.spec();
    let are_too_small = files.len() > 1 && total < files.len() as u64 * copied_sizes.start();
    if !partition_by.is_empty() || are_too_small || files.iter().any(|file| file.size() > *copied_sizes.end()) {
        return Ok(None);
    }
    let checks: Vec<_> =
        files.iter().map(|file| examine(new_files.spec().clone(), file.clone(), total <= DECODED_BYTES)).collect();
    let mut checks = stream::iter(checks).buffered(REQUESTS_IN_FLIGHT);
    let mut copies = Vec::new();
    while let Some(checked) = checks.try_next().await? {
        let Some(plan) = checked else { return Ok(None) };
        copies.extend((plan.rows > 0).then(|| transfer(new_files.clone(), plan)));
    }
    // On disk some files are being synced while others are read. An upload holds more memory.
    let large_in_flight = if new_files.is_on_disk() { 4 } else { 2 };
    let are_small = files.iter().all(|file| file.size() <= RANGE_BYTES);
    let in_flight = if are_small { large_in_flight * RANGES_IN_FLIGHT } else { large_in_flight };
    stream::iter(copies).buffer_unordered(in_flight).try_collect().await.map(Some)
}

async fn transfer(new_files: Arc<NewFiles>, plan: CopyPlan) -> Result<DataFile> {
    let CopyPlan { source, pages, footer, statistics, .. } = plan;
    let (file, mut upload) = new_files.create(Arc::default()).await?;
    let read = move |start: u64| {
        let source = source.clone();
        spawned(async move { source.read(start..pages.min(start + RANGE_BYTES)).await })
    };
    let mut ranges = stream::iter((0..pages).step_by(RANGE_BYTES as usize)).map(read).buffered(RANGES_IN_FLIGHT);
    while let Some(bytes) = ranges.try_next().await? {
        upload.write(vec![bytes]).await?;
    }
    let size = pages + upload.write(vec![footer]).await?;
    upload.finish().await?;
    Ok(DataFile { size, statistics, ..file })
}

/// Returns `None` if the file cannot be copied. That includes a damaged file: the caller then reads its rows, which
/// gives a better error.
async fn examine(spec: Arc<FileSpec>, source: Arc<dyn PlainFile>, must_decode: bool) -> Result<Option<CopyPlan>> {
    let size = source.size();
    let mut tail = source.read(if must_decode { 0 } else { size.saturating_sub(FOOTER_GUESS) }..size).await?;
    let ending = tail.last_chunk().and_then(|ending| FooterTail::try_new(ending).ok());
    let length = ending.filter(|ending| !ending.is_encrypted_footer()).map(|end| end.metadata_length() + FOOTER_SIZE);
    let Some(length) = length.filter(|&length| length as u64 <= size.min(LARGEST_FOOTER)) else { return Ok(None) };
    let pages = size - length as u64;
    if length > tail.len() {
        tail = source.read(pages..size).await?;
    }
    let Some(ours) = our_footer(&spec, &tail[tail.len() - length..tail.len() - FOOTER_SIZE]) else { return Ok(None) };
    if must_decode && !blocking(move || Ok(decodes(tail))).await? {
        return Ok(None);
    }
    let mut footer = Vec::new();
    let written = ParquetMetaDataWriter::new(&mut footer, &ours).finish().ok();
    let statistics = summarise(&spec, &ours);
    let rows = ours.file_metadata().num_rows();
    Ok(written.map(|()| CopyPlan { source, pages, footer: footer.into(), statistics, rows }))
}

fn decodes(file: Bytes) -> bool {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| builder.build());
    reader.is_ok_and(|mut batches| batches.all(|batch| batch.is_ok()))
}

/// The footer for the copy, or `None` if the pages that `theirs` describes do not fit `spec`.
fn our_footer(spec: &FileSpec, theirs: &[u8]) -> Option<ParquetMetaData> {
    let schema = ParquetMetaDataReader::decode_schema(theirs).ok()?;
    let ours = &Arc::new(SchemaDescriptor::new(with_their_decimals(&schema, &spec.parquet_schema)?));
    let same_values = |(theirs, ours): (&ColumnDescPtr, &ColumnDescPtr)| {
        theirs.physical_type() == ours.physical_type()
            && (ours.physical_type() != Physical::FIXED_LEN_BYTE_ARRAY || theirs.type_length() == ours.type_length())
            && value_type(theirs) == value_type(ours)
    };
    if !same_children(schema.root_schema(), ours.root_schema(), true)
        || !schema.columns().iter().zip(ours.columns()).all(same_values)
    {
        return None;
    }
    let options = ParquetMetaDataOptions::new().with_schema(ours.clone()).with_encoding_stats_as_mask(false);
    let footer = ParquetMetaDataReader::decode_metadata_with_options(theirs, Some(&options)).ok()?;
    let file = footer.file_metadata();
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let is_plain = chunks.all(|chunk| {
        let has_no_nulls = chunk.statistics().and_then(Statistics::null_count_opt) == Some(0);
        discriminant(&chunk.compression()) == discriminant(&spec.codec)
            && chunk.file_path().is_none()
            && (has_no_nulls || !spec.non_null_columns.contains(&chunk.column_path().parts()[0]))
    });
    let misorders = file.created_by().is_some_and(|writer| writer.starts_with(MISORDERS_DECIMALS));
    // Only the writer's metadata says that dates are in Spark's legacy calendar, and the copy would lose it.
    let calendar = Calendar::of(file, WriterZone::default());
    if !is_plain || misorders || ours.columns().iter().any(|leaf| calendar.is_legacy(leaf)) {
        return None;
    }
    // `created_by` is kept, because readers use it to distrust the statistics of certain old writers.
    let created_by = file.created_by().map(Into::into);
    let orders = file.column_orders().cloned();
    let file = FileMetaData::new(file.version(), file.num_rows(), created_by, None, ours.clone(), orders);
    Some(ParquetMetaData::new(file, footer.row_groups().to_vec()))
}

/// Our schema, except that a top-level decimal is stored as bytes if the file has it so. We might write an integer.
fn with_their_decimals(theirs: &SchemaDescriptor, ours: &SchemaDescriptor) -> Option<Arc<Type>> {
    let column = |(index, ours): (usize, &Arc<Type>)| {
        let info = ours.get_basic_info();
        let theirs = theirs.root_schema().get_fields().get(index)?;
        let is_decimal = info.converted_type() == ConvertedType::DECIMAL;
        let type_length = match &**theirs {
            Type::PrimitiveType { physical_type: Physical::FIXED_LEN_BYTE_ARRAY, type_length, .. } if is_decimal => {
                type_length
            }
            _ => return Some(ours.clone()),
        };
        let bytes = Type::primitive_type_builder(ours.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(*type_length);
        let decimal = bytes.with_logical_type(info.logical_type_ref().cloned()).with_repetition(info.repetition());
        decimal.with_precision(ours.get_precision()).with_scale(ours.get_scale()).build().ok().map(Arc::new)
    };
    let columns = ours.root_schema().get_fields().iter().enumerate().map(column).collect::<Option<_>>()?;
    Type::group_type_builder(ours.name()).with_fields(columns).build().ok().map(Arc::new)
}

/// A leaf column's Arrow type. Writers annotate one type in several ways, and all of them give the same Arrow type.
fn value_type(leaf: &ColumnDescPtr) -> Option<DataType> {
    let alone = Type::group_type_builder("leaf").with_fields(vec![leaf.self_type_ptr()]).build().ok()?;
    let schema = parquet_to_arrow_schema(&SchemaDescriptor::new(Arc::new(alone)), None).ok()?;
    Some(schema.field(0).data_type().clone())
}

/// Whether two groups nest alike, so that the repetition and definition levels in their pages mean the same.
fn same_children(theirs: &Type, ours: &Type, by_name: bool) -> bool {
    let same = |(theirs, ours): (&Arc<Type>, &Arc<Type>)| {
        let their_info = theirs.get_basic_info();
        let our_info = ours.get_basic_info();
        // The names of a list's element, and of a map's entries, keys and values, mean nothing. But a list's repeated
        // group must be called `list`, which tells it from the older layouts.
        let names_matter =
            our_info.repetition() != Repetition::REPEATED && our_info.converted_type() != ConvertedType::MAP;
        (!by_name || theirs.name() == ours.name())
            && their_info.has_repetition()
            && their_info.repetition() == our_info.repetition()
            && theirs.is_group() == ours.is_group()
            && (ours.is_primitive()
                || their_info.converted_type() == our_info.converted_type()
                    && same_children(theirs, ours, names_matter))
    };
    theirs.get_fields().len() == ours.get_fields().len() && theirs.get_fields().iter().zip(ours.get_fields()).all(same)
}
