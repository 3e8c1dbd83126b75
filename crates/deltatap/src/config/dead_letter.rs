//! A sink's `dead_letter`, which is a path or a section.

use deltatap_core::{Context, Options, Result};
use deltatap_runtime::DeadLetterSettings;
use deltatap_storage::{Location, StorageOptions};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

const DEFAULT_LIMIT: u64 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeadLetterSection {
    /// A folder or an object store URL. Each stream has a folder of its own in it.
    path: String,
    /// Credentials and settings for an object store.
    #[serde(default)]
    storage: StorageOptions,
    /// The stream stops if the sink refuses more rows than this in one batch, or refuses more than this without
    /// accepting any. The default is 100.
    limit: Option<u64>,
}

pub(super) fn schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [{"type": "string"}, DeadLetterSection::json_schema(generator)]})
}

pub(super) fn read(typed: &Value, context: &Context) -> Result<DeadLetterSettings> {
    let section = if typed.is_string() { json!({"path": typed}) } else { typed.clone() };
    let DeadLetterSection { path, storage, limit } = Options::new(section)?.parse()?;
    Ok(DeadLetterSettings { folder: Location::open(&path, &storage, context)?, limit: limit.unwrap_or(DEFAULT_LIMIT) })
}
