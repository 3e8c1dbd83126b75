//! Opens a data file: its footer, its deletion vectors, and where each column comes from.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit},
};
use bytes::Bytes;
use deltatap_core::{Error, Result, change::CHANGE_TYPE};
use deltatap_delta_log::Field;
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    basic::Type as PhysicalType,
    errors::{ParquetError, Result as ParquetResult},
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
};
use roaring::RoaringTreemap;

use super::{FileRead, Projection, conform::find_field, damaged};
use crate::{log::Vector, value};

/// Up to this size, one request for everything is quicker than two for less.
const SMALL_FILE: u64 = 1 << 20;
const FOOTER_GUESS: u64 = 64 << 10;
/// A large file's footer may hold hundreds of row groups, and takes more room once it is parsed.
const BYTES_PER_FOOTER_BYTE: u64 = 256;

pub(super) struct OpenFile {
    pub read: FileRead,
    pub projection: Arc<Projection>,
    pub footer: ArrowReaderMetadata,
    /// Reads text as views of its pages, for a scan that will drop rows.
    pub with_views: Option<ArrowReaderMetadata>,
    pub pick: Pick,
    /// One for each of the scan's columns, then one for a change file's `_change_type`.
    pub origins: Vec<Origin>,
    whole: Option<Bytes>,
}

/// Which rows to read, by their position in the file.
pub(super) enum Pick {
    AllBut(RoaringTreemap),
    Only(RoaringTreemap),
}

pub(super) enum Origin {
    /// An index among the file's top-level fields.
    Stored(usize),
    /// An array of one element.
    Constant(ArrayRef),
}

/// About how many bytes the open file will hold.
pub(super) fn weight(read: &FileRead) -> u64 {
    let size = read.file.size;
    if size <= SMALL_FILE { size } else { 4 * FOOTER_GUESS + size / BYTES_PER_FOOTER_BYTE }
}

impl OpenFile {
    /// `None` if no row is wanted.
    pub(super) async fn open(read: FileRead, projection: Arc<Projection>) -> Result<Option<Arc<Self>>> {
        let version = read.version;
        Self::load(read, projection.clone()).await.map_err(|error| projection.blame(version, error))
    }

    async fn load(read: FileRead, projection: Arc<Projection>) -> Result<Option<Arc<Self>>> {
        let (deleted, within) = futures::try_join!(positions(&read.file.vector), positions(&read.within))?;
        let pick = match within.map(|within| within - deleted.clone().unwrap_or_default()) {
            Some(only) if only.is_empty() => return Ok(None),
            Some(only) => Pick::Only(only),
            None => Pick::AllBut(deleted.unwrap_or_default()),
        };
        let (metadata, whole) = footer(&read).await?;
        let footer = for_arrow(metadata).map_err(damaged)?;
        let stored = footer.schema().fields();
        let fields = projection.scan.columns.iter().map(|&index| &projection.shape.fields[index]);
        let mut origins = fields.map(|field| origin(field, stored, &read, &projection)).collect::<Result<Vec<_>>>()?;
        if read.change.is_none() {
            let (index, _) = stored.find(CHANGE_TYPE).ok_or_else(|| damaged("a change file has no _change_type"))?;
            origins.push(Origin::Stored(index));
        }
        let with_views = projection.scan.predicate.as_ref().map(|_| text_as_views(&footer)).transpose();
        let with_views = with_views.map_err(damaged)?;
        Ok(Some(Arc::new(Self { read, projection, footer, with_views, pick, origins, whole })))
    }

    pub(super) async fn bytes(self: Arc<Self>, range: Range<u64>) -> Result<Bytes> {
        let size = self.whole.as_ref().map_or(self.read.file.size, |whole| whole.len() as u64);
        if range.end > size {
            return Err(damaged("a column lies past its end"));
        }
        let bytes = match &self.whole {
            Some(whole) => whole.slice(range.start as usize..range.end as usize),
            None => self.read.file.data.read(Some(range.clone())).await?,
        };
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(damaged("it is cut short")) }
    }
}

async fn positions(vector: &Option<Vector>) -> Result<Option<RoaringTreemap>> {
    let Some(Vector { descriptor, file }) = vector else { return Ok(None) };
    let stored = match file {
        Some(file) => file.read(Some(descriptor.range())).await?,
        None => Bytes::new(),
    };
    descriptor.decode(&stored).map(Some)
}

/// The footer, and a small file's bytes.
async fn footer(read: &FileRead) -> Result<(ParquetMetaData, Option<Bytes>)> {
    let (data, size) = (&read.file.data, read.file.size);
    let mut reader = ParquetMetaDataReader::new();
    if size <= SMALL_FILE {
        let whole = data.read(None).await?;
        return Ok((reader.parse_and_finish(&whole).map_err(damaged)?, Some(whole)));
    }
    let parsed = match reader.try_parse_sized(&data.read(Some(size - FOOTER_GUESS..size)).await?, size) {
        Err(ParquetError::NeedMoreData(needed)) => {
            reader.try_parse_sized(&data.read(Some(size.saturating_sub(needed as u64)..size)).await?, size)
        }
        parsed => parsed,
    };
    Ok((parsed.and_then(|()| reader.finish()).map_err(damaged)?, None))
}

fn for_arrow(metadata: ParquetMetaData) -> ParquetResult<ArrowReaderMetadata> {
    let metadata = Arc::new(metadata);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let inferred = ArrowReaderMetadata::try_new(metadata.clone(), options.clone())?;
    let leaves = inferred.parquet_schema().columns().iter();
    let mut is_int96 = leaves.map(|leaf| leaf.physical_type() == PhysicalType::INT96);
    if !is_int96.clone().any(|is_int96| is_int96) {
        return Ok(inferred);
    }
    let fields: Fields = inferred.schema().fields().iter().map(|field| int96_as_micros(field, &mut is_int96)).collect();
    ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(Schema::new(fields))))
}

fn text_as_views(footer: &ArrowReaderMetadata) -> ParquetResult<ArrowReaderMetadata> {
    let viewed = |field: &FieldRef| match field.data_type() {
        DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
        _ => field.clone(),
    };
    let schema = Schema::new(footer.schema().fields().iter().map(viewed).collect::<Fields>());
    ArrowReaderMetadata::try_new(footer.metadata().clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

/// Read as nanoseconds, which is the default, times outside the years 1677 to 2262 wrap around.
fn int96_as_micros(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|f| int96_as_micros(f, is_int96)).collect()),
        DataType::List(element) => DataType::List(int96_as_micros(element, is_int96)),
        DataType::Map(entries, sorted) => DataType::Map(int96_as_micros(entries, is_int96), *sorted),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn origin(field: &Field, stored: &Fields, read: &FileRead, projection: &Projection) -> Result<Origin> {
    let name = &field.name;
    let text = match (read.file.partition_value(field), find_field(stored, field)) {
        (Some(text), _) => text,
        (None, Some(index)) => return Ok(Origin::Stored(index)),
        (None, None) if read.file.partition_values.is_none() && projection.shape.is_partition(field) => {
            return Err(Error::history_lost(format!("a removed file comes without its value of `{name}`"))
                .help("start again from a snapshot"));
        }
        (None, None) => None,
    };
    value::parse(text, &field.data_type.to_arrow()).map(Origin::Constant).ok_or_else(|| {
        Error::data(format!("the column `{name}` has a partition value that is not a {}", field.data_type))
            .help("leave the column out of `select`, or ask the table's owner to repair it")
    })
}
