//! Describes a table to the kernel, with only what the kernel needs to know.
//!
//! The table's real protocol and metadata are not passed on. The kernel refuses a type or a feature that it does not
//! know, and ignores a property that it cannot parse, but we must read such tables.
//!
//! Invariant: the description is never written to the log.

use std::collections::BTreeMap;

use delta_kernel::{DeltaResult, table_configuration::TableConfiguration};
use serde_json::json;

use super::TABLE_URL;
use crate::{ColumnMapping, Header, Metadata, Protocol};

const STATISTICS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
const STATISTICS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";
const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";

pub(crate) type Properties = BTreeMap<String, String>;

/// Whether the table's checkpoints may lack statistics as JSON, and have them only as a struct.
pub(crate) fn omits_json_statistics(metadata: &Metadata) -> bool {
    metadata.property(STATISTICS_AS_JSON).is_some() && !metadata.is_enabled(STATISTICS_AS_JSON)
}

/// The table with its columns, which the kernel needs to turn statistics from one form into the other.
pub(crate) fn with_columns(header: &Header, mut properties: Properties) -> DeltaResult<TableConfiguration> {
    let metadata = &header.metadata;
    let schema = metadata.schema().map_err(delta_kernel::Error::generic)?;
    let mapping = match metadata.column_mapping(&header.protocol) {
        ColumnMapping::None => "none",
        ColumnMapping::Name | ColumnMapping::Id => "name",
    };
    properties.insert("delta.columnMapping.mode".into(), mapping.into());
    let wants_struct = metadata.is_enabled(STATISTICS_AS_STRUCT);
    properties.insert(STATISTICS_AS_STRUCT.into(), wants_struct.to_string());
    if wants_struct || omits_json_statistics(metadata) {
        // Older files may have statistics of any column, whatever the table indexes now.
        properties.insert(INDEXED_COLUMNS.into(), "-1".into());
    } else {
        let indexed = [INDEXED_COLUMNS, "delta.dataSkippingStatsColumns"].into_iter();
        properties.extend(indexed.filter_map(|name| Some((name.into(), metadata.property(name)?.into()))));
    }
    describe(header, serde_json::to_string(&schema)?, metadata.partition_columns.clone(), properties)
}

/// The table with a placeholder for its columns.
pub(crate) fn without_columns(header: &Header, properties: Properties) -> DeltaResult<TableConfiguration> {
    let column = json!({"name": "placeholder", "type": "binary", "nullable": true, "metadata": {}});
    describe(header, json!({"type": "struct", "fields": [column]}).to_string(), Vec::new(), properties)
}

fn describe(
    header: &Header,
    schema_string: String,
    partition_columns: Vec<String>,
    configuration: Properties,
) -> DeltaResult<TableConfiguration> {
    let mut features = vec!["columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "variantType"];
    features
        .extend(header.protocol.reader_features.iter().flatten().map(String::as_str).find(|f| *f == "v2Checkpoint"));
    let reader_features: Vec<String> = features.into_iter().map(Into::into).collect();
    let protocol = Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        writer_features: Some([&reader_features[..], &["inCommitTimestamp".into()]].concat()),
        reader_features: Some(reader_features),
    };
    let metadata = Metadata { schema_string, partition_columns, configuration, ..Metadata::default() };
    TableConfiguration::try_new(
        serde_json::from_value(json!(metadata))?,
        serde_json::from_value(json!(protocol))?,
        TABLE_URL.clone(),
        header.version.0,
    )
}
