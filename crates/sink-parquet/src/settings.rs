//! The sink's validated options, and what they mean for the files that it writes.

use deltatap_core::{Error, Layout, Result};
use deltatap_lake::{Compression, FileSpec, Flavor, partition_columns, stored_schema};

use crate::folder::TargetFolder;

pub(crate) struct ParquetSettings {
    pub(crate) folder: TargetFolder,
    pub(crate) partition_by: Vec<String>,
    pub(crate) compression: Compression,
}

impl ParquetSettings {
    pub(crate) fn spec(&self, layout: &Layout) -> Result<FileSpec> {
        let schema = stored_schema(&layout.schema)?;
        let partition_by = partition_columns(&schema, &self.partition_by)?;
        FileSpec::new(schema, partition_by, Flavor::Hive, self.compression)
    }

    pub(crate) fn lowercase_partition_by(&self) -> Vec<String> {
        self.partition_by.iter().map(|name| name.to_lowercase()).collect()
    }

    /// Fails unless `partition_by` equals every partitioning in `used`. Readers refuse a folder whose files are
    /// partitioned in different ways.
    pub(crate) fn check_partitions(&self, used: &[Vec<String>]) -> Result<()> {
        match used.iter().find(|used| **used != self.lowercase_partition_by()) {
            None => Ok(()),
            Some(used) => {
                let message = format!("the files in {} have `partition_by: [{}]`", self.folder.root, used.join(", "));
                Err(Error::config(message).help("set the same, or choose another `path`").at("partition_by"))
            }
        }
    }
}
