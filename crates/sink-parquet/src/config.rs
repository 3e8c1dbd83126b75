//! The options of `type: parquet`.

use std::sync::Arc;

use deltatap_core::{Context, Result, Sink, SinkFactory};
use deltatap_lake::Compression;
use deltatap_storage::{Location, StorageOptions};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{folder::TargetFolder, settings::ParquetSettings, sink::ParquetSink};

/// Writes rows to a folder of Parquet files, exactly once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParquetConfig {
    /// A folder, or an `s3://`, `az://`, `abfss://` or `gs://` URL. The bucket or container must exist.
    path: String,
    #[serde(default)]
    storage: StorageOptions,
    /// Columns whose values name subfolders, as in `day=2026-01-31/`. They are left out of the files.
    #[serde(default)]
    partition_by: Vec<String>,
    /// How the files are compressed. The default is `snappy`.
    #[serde(default)]
    compression: Compression,
}

/// Makes the sinks of `type: parquet`.
#[derive(Debug, Default)]
pub struct ParquetFactory;

impl SinkFactory for ParquetFactory {
    const KIND: &'static str = "parquet";
    type Config = ParquetConfig;

    fn build(&self, config: ParquetConfig, context: &Context) -> Result<Arc<dyn Sink>> {
        let ParquetConfig { path, storage, partition_by, compression } = config;
        let root = Location::open(&path, &storage, context)
            .map_err(|error| if error.key_path().is_empty() { error.at("path") } else { error })?;
        Ok(Arc::new(ParquetSink::new(ParquetSettings { folder: TargetFolder::new(root)?, partition_by, compression })))
    }
}
