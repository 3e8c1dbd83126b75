//! What a target's data files look like.

use std::{ops::RangeInclusive, sync::Arc};

use arrow::datatypes::SchemaRef;
use deltatap_core::{Error, Result};
use parquet::{
    arrow::ArrowSchemaConverter, basic::Compression as Codec, errors::ParquetError, schema::types::SchemaDescPtr,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Flavor, flavor::escape};

const FILE_BYTES: u64 = 128 << 20;
const COPIED_SIZES: RangeInclusive<u64> = 1 << 20..=1 << 30;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Quick. Most tables use it, so their files can be copied without decoding.
    #[default]
    Snappy,
    /// Smaller files for a little more work.
    Zstd,
    Gzip,
    Lz4,
    #[serde(alias = "uncompressed")]
    None,
}

#[derive(Debug, Clone)]
pub struct FileSpec {
    /// The columns of the rows that are written, in [stored types](crate::stored_schema).
    pub schema: SchemaRef,
    /// Indices into `schema`. These columns are left out of the files.
    pub partition_by: Vec<usize>,
    /// A file is closed once it is this large.
    pub file_bytes: u64,
    /// Source files are copied only if their average size is at least the start of this range, and none is larger than
    /// its end. Otherwise their rows are written again, which joins small files and cuts up large ones.
    pub copied_sizes: RangeInclusive<u64>,
    /// A source file is copied only if its footer says that these columns have no nulls.
    pub non_null_columns: Vec<String>,
    /// The columns whose bounds and null counts go into [`DataFile::statistics`](crate::DataFile::statistics).
    pub statistics_columns: Vec<String>,
    pub(crate) flavor: Flavor,
    pub(crate) codec: Codec,
    /// Indices into `schema` of the columns that files hold.
    pub(crate) file_columns: Vec<usize>,
    pub(crate) file_schema: SchemaRef,
    pub(crate) parquet_schema: SchemaDescPtr,
}

impl FileSpec {
    pub fn new(schema: SchemaRef, partition_by: Vec<usize>, flavor: Flavor, compression: Compression) -> Result<Self> {
        let file_columns: Vec<_> = (0..schema.fields().len()).filter(|column| !partition_by.contains(column)).collect();
        if file_columns.is_empty() {
            let error = Error::config("every column is a partition column, which leaves nothing for the files");
            return Err(error.help("partition by fewer columns").at("partition_by"));
        }
        // DuckDB does not decode the names of columns in a path.
        let mut names = partition_by.iter().map(|&column| schema.field(column).name());
        if let Some(name) = names.find(|name| flavor == Flavor::Hive && escape(name, flavor) != **name) {
            let error = Error::config(format!("readers would not recognise a folder named after the column `{name}`"));
            let help = "in `select`, give it a name of letters, digits and `_` that begins with a letter";
            return Err(error.help(help).at("partition_by"));
        }
        let file_schema = Arc::new(schema.project(&file_columns)?);
        Ok(Self {
            parquet_schema: Arc::new(ArrowSchemaConverter::new().convert(&file_schema).map_err(unencodable)?),
            codec: match compression {
                Compression::Snappy => Codec::SNAPPY,
                Compression::Zstd => Codec::ZSTD(Default::default()),
                Compression::Gzip => Codec::GZIP(Default::default()),
                Compression::Lz4 => Codec::LZ4_RAW,
                Compression::None => Codec::UNCOMPRESSED,
            },
            file_bytes: FILE_BYTES,
            copied_sizes: COPIED_SIZES,
            non_null_columns: Vec::new(),
            statistics_columns: Vec::new(),
            schema,
            partition_by,
            flavor,
            file_columns,
            file_schema,
        })
    }
}

pub(crate) fn unencodable(cause: ParquetError) -> Error {
    Error::data("cannot write the rows as Parquet").caused_by(cause)
}
