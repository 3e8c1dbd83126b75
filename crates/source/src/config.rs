//! The options of the `sharing` and `delta` sources, and the factories that read them.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use deltatap_core::{Context, Error, ListedTable, Options, Result, SourceFactory, TableBrowser, TablePattern, Tables};
use deltatap_delta_log::{READER_FEATURES, WriterZone};
use deltatap_sharing::{Client, Profile, TableName, split_address};
use deltatap_storage::{Location, StorageOptions};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    log::{DirectLog, SharedDownloads, sharing_error},
    plan::{DeltaSource, Follow, Rechecks, SourceTable, Watermark},
    shared_tables::{SHARING, SharedTables},
    shares,
    table::DeltaBrowser,
    wildcard::Wildcard,
};

/// Makes sources of type `sharing`.
#[derive(Debug, Clone, Copy, Default)]
pub struct SharingFactory;

/// Makes sources of type `delta`.
#[derive(Debug, Clone, Copy, Default)]
pub struct DeltaFactory;

/// Follows a table of a Delta Sharing server.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SharingConfig {
    /// The profile file and the table, as in `./config.share#share.schema.table`. If `profile` is set, give only the
    /// table. The schema and the table may hold `*`. New tables that match are then picked up while running.
    table: String,
    /// Tables to leave out when `table` holds `*`. Write each as `table` or `schema.table`. These may hold `*` too.
    #[serde(default)]
    exclude: Vec<TablePattern>,
    /// The path of the profile, or its JSON.
    profile: Option<Value>,
    /// The region or endpoint of the provider's storage, for a table that is shared as a directory.
    #[serde(default)]
    storage: StorageOptions,
    /// How to learn what changed. A share with no history needs `snapshots` or `watermark`.
    #[serde(default)]
    follow: FollowConfig,
    /// The column that `follow: watermark` watches.
    watermark: Option<WatermarkConfig>,
    /// The time zone of the engine that writes the table, such as `America/New_York`. It applies to timestamp
    /// partition values that name no zone. The default is UTC.
    writer_time_zone: Option<String>,
}

/// Follows a Delta table on disk or in an object store.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeltaConfig {
    /// The table's folder: a path, or an `s3://`, `az://`, `abfss://` or `gs://` URL.
    table: String,
    /// Credentials and settings of the object store.
    #[serde(default)]
    storage: StorageOptions,
    /// How to learn what changed.
    #[serde(default)]
    follow: FollowConfig,
    /// The column that `follow: watermark` watches.
    watermark: Option<WatermarkConfig>,
    /// The time zone of the engine that writes the table, such as `America/New_York`. It applies to timestamp
    /// partition values that name no zone. The default is UTC.
    writer_time_zone: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FollowConfig {
    /// Read each commit's changes from the table's history.
    #[default]
    Changes,
    /// Read the whole table again whenever its version moves or its files change. For mirrors only.
    Snapshots,
    /// Read the rows whose `watermark` column is at least the greatest value seen so far. For mirrors only.
    Watermark,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WatermarkConfig {
    /// A timestamp, date, integer, decimal or text column that rises whenever a row is written.
    column: String,
    /// How far back to look for late rows: a duration such as `10m`, or a whole number for a numeric column.
    #[schemars(with = "Option<Value>")]
    lookback: Option<String>,
}

/// What `ls` and `describe` pass for a profile, a share or a schema.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ShareAddress {
    profile: String,
    /// The first parts of a table's name. It is empty for the whole profile.
    table: String,
}

impl SharingConfig {
    fn into_tables(self, context: &Context) -> Result<SharedTables> {
        let (client, name) = match (self.profile, split_address(&self.table)) {
            (None, Some((profile, name))) => (sharing_client(profile, context).map_err(|e| e.at("table"))?, name),
            (Some(profile), None) => {
                let profile = profile.as_str().map_or_else(|| profile.to_string(), str::to_owned);
                (sharing_client(&profile, context).map_err(|error| error.at("profile"))?, self.table.as_str())
            }
            (None, None) => {
                let error = Error::config("the table has no profile");
                return Err(error
                    .help("write it as `./config.share#share.schema.table`, or set `profile`")
                    .at("table"));
            }
            (Some(_), Some(_)) => {
                let error = Error::config("the profile is given twice");
                return Err(error.help("with `profile`, write the table as `share.schema.table`").at("table"));
            }
        };
        let name: TableName = name.parse().map_err(|error| sharing_error(error).at("table"))?;
        let follow = follow(self.follow, self.watermark)?;
        let writer_zone = writer_zone(self.writer_time_zone.as_deref())?;
        Ok(SharedTables { client, name, follow, writer_zone, storage: self.storage, context: context.clone() })
    }
}

impl DeltaConfig {
    fn into_table(self, context: &Context) -> Result<DeltaSource> {
        if self.table.contains(".share#") {
            let error = Error::config("this names a shared table, and `type: delta` takes a folder or a URL");
            return Err(error.help("set `type: sharing`").at("table"));
        }
        let location = Location::open(&self.table, &self.storage, context)
            .map_err(|error| if error.key_path().is_empty() { error.at("table") } else { error })?;
        let typed = self.table.trim();
        let table = match typed.contains("://") {
            true => location.to_string(),
            false => typed.strip_prefix("./").unwrap_or(typed).trim_end_matches('/').to_owned(),
        };
        Ok(DeltaSource {
            kind: DeltaFactory.kind(),
            default_poll: Duration::from_secs(1),
            follow: follow(self.follow, self.watermark)?,
            table: SourceTable {
                name: if table.is_empty() { typed.into() } else { table.into() },
                writer_zone: writer_zone(self.writer_time_zone.as_deref())?,
                log: SharedDownloads::between(context.sinks, Box::new(DirectLog::at(location))),
            },
            client: None,
            rechecks: Rechecks::default(),
        })
    }
}

#[async_trait]
impl SourceFactory for SharingFactory {
    fn kind(&self) -> &'static str {
        SHARING
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        SharingConfig::json_schema(generator)
    }

    fn build(&self, options: Options, context: &Context) -> Result<Tables> {
        let mut config: SharingConfig = options.parse()?;
        let exclude = std::mem::take(&mut config.exclude);
        let share = config.into_tables(context)?;
        let TableName { schema, table, .. } = &share.name;
        if share.name.share.contains('*') {
            return Err(Error::config("`*` cannot stand for a share").help("write a pipeline for each").at("table"));
        }
        if exclude.iter().any(|pattern| pattern.0.contains(',')) {
            return Err(Error::config("a name has a comma").help("write several as a list: `[a, b]`").at("exclude"));
        }
        if schema.contains('*') || table.contains('*') {
            let pattern = TablePattern(format!("{schema}.{table}"));
            return Ok(Tables::Many(Arc::new(Wildcard { share, pattern, exclude })));
        }
        if !exclude.is_empty() {
            return Err(Error::config("`exclude` has no effect on one table").help("use `*` in `table`").at("exclude"));
        }
        Ok(Tables::One(Arc::new(share.open(share.name.clone()))))
    }

    fn browse(&self, options: Options, context: &Context) -> Result<Arc<dyn TableBrowser>> {
        let share = options.parse::<SharingConfig>()?.into_tables(context)?;
        Ok(Arc::new(DeltaBrowser::new(share.open(share.name.clone()))))
    }

    async fn list(&self, options: Options, context: &Context) -> Result<Vec<ListedTable>> {
        let ShareAddress { profile, table } = options.parse()?;
        shares::list(&sharing_client(&profile, context)?, &table).await
    }

    async fn describe_catalog(&self, options: Options, context: &Context) -> Result<Value> {
        let ShareAddress { profile, table } = options.parse()?;
        shares::describe(&sharing_client(&profile, context)?, &table).await
    }
}

impl SourceFactory for DeltaFactory {
    fn kind(&self) -> &'static str {
        "delta"
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        DeltaConfig::json_schema(generator)
    }

    fn build(&self, options: Options, context: &Context) -> Result<Tables> {
        Ok(Tables::One(Arc::new(options.parse::<DeltaConfig>()?.into_table(context)?)))
    }

    fn browse(&self, options: Options, context: &Context) -> Result<Arc<dyn TableBrowser>> {
        Ok(Arc::new(DeltaBrowser::new(options.parse::<DeltaConfig>()?.into_table(context)?)))
    }
}

/// A client for a profile, given as its path or its JSON.
fn sharing_client(profile: &str, context: &Context) -> Result<Client> {
    let profile = match profile.starts_with('~') {
        true => Profile::from_file(context.path(profile)),
        false => Profile::from_json_or_file(profile, &context.base_dir),
    };
    let profile = profile.map_err(|error| {
        let remedy = error.remedy().unwrap_or("give the path of the provider's file, unchanged");
        sharing_error(error).help(remedy)
    })?;
    let http = deltatap_net::http_client(context.ca_file.as_deref())
        .map_err(|cause| Error::config("cannot set up HTTPS").caused_by(cause).help("check `tls.ca_file`"))?;
    Client::builder(profile).http(http).reader_features(READER_FEATURES).build().map_err(sharing_error)
}

fn writer_zone(name: Option<&str>) -> Result<WriterZone> {
    name.map_or(Ok(WriterZone::default()), WriterZone::parse).map_err(|error| error.at("writer_time_zone"))
}

fn follow(follow: FollowConfig, watermark: Option<WatermarkConfig>) -> Result<Follow> {
    match (follow, watermark) {
        (FollowConfig::Changes, None) => Ok(Follow::Changes),
        (FollowConfig::Snapshots, None) => Ok(Follow::Snapshots),
        (FollowConfig::Watermark, Some(WatermarkConfig { column, lookback })) => {
            Watermark::new(column, lookback.as_deref()).map(Follow::Watermark)
        }
        (FollowConfig::Watermark, None) => Err(Error::config("`follow: watermark` needs a column")
            .help("add `watermark: {column: updated_at}`")
            .at("follow")),
        (_, Some(_)) => {
            Err(Error::config("`watermark` has no effect here").help("add `follow: watermark`").at("watermark"))
        }
    }
}
