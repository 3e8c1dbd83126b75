//! The arguments that name a profile, a table and a point in its history.

use std::path::{Path, PathBuf};

use deltatap_core::{Context, Error, Options, Result, Timestamp, Version};
use deltatap_sharing::{Client, Profile, TableName, split_address};
use deltatap_source::{DeltaFactory, SharingFactory, TableReader, sharing_client};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Trust {
    /// A PEM file of certificate authorities to trust beside the system's
    #[arg(long, value_name = "FILE")]
    pub(super) ca_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    #[command(flatten)]
    pub(super) trust: Trust,
    /// An option of the table's object store, as under `storage` in a pipeline file. The usual environment variables
    /// work too, and keep secrets off the command line
    #[arg(long, value_name = "NAME=VALUE")]
    storage: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct TimeTravel {
    /// As of this version
    #[arg(long)]
    version: Option<u64>,
    /// As of this time, such as 2026-01-31T08:00:00Z
    #[arg(long, conflicts_with = "version")]
    timestamp: Option<Timestamp>,
}

pub(super) const TABLE_HELP: &str = "PROFILE#share.schema.table, or the path or URL of a Delta table";

/// The profile and what follows its `#`, unless `address` is a Delta table.
pub(super) fn shared(address: &str) -> Option<(&str, &str)> {
    match Path::new(address) {
        _ if Profile::is_inline(address) => split_address(address).or(Some((address, ""))),
        path if path.is_dir() || address.contains("://") => None,
        path if path.is_file() => Some((address, "")),
        path => split_address(address).or(path.extension().filter(|end| *end == "share").map(|_| (address, ""))),
    }
}

impl Trust {
    fn context(&self) -> Context {
        Context { ca_file: self.ca_file.clone(), ..Context::default() }
    }

    pub(super) fn client(&self, profile: &str) -> Result<Client> {
        sharing_client(profile, &self.context())
    }
}

impl Connection {
    pub(super) fn storage(&self) -> Result<Map<String, Value>> {
        let entry = |option: &String| option.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let entries = self.storage.iter().map(entry).collect::<Option<_>>();
        entries.ok_or_else(|| Error::config("a `--storage` option has no `=`").help("write it as NAME=VALUE"))
    }

    pub(super) fn open(&self, table: &str) -> Result<TableReader> {
        let options = Options::new(json!({"table": table, "storage": self.storage()?}))?;
        match shared(table) {
            Some((_, "")) => Err(Error::config("this is a file, and no table").help(
                "add `#share.schema.table` to a profile (`deltatap ls` lists the tables), or give a Delta table's folder",
            )),
            Some((_, name)) if name.contains('*') => Err(Error::config("this command takes one table")
                .help("name it in full; `*` works in `deltatap ls` and in a pipeline file")),
            Some(_) => SharingFactory.open(options, &self.trust.context()),
            None if table.parse::<TableName>().is_ok() && !Path::new(table).exists() => {
                Err(Error::config("there is no such folder, and a shared table needs its profile")
                    .help("write it as `config.share#share.schema.table`"))
            }
            None => DeltaFactory.open(options, &self.trust.context()),
        }
    }
}

impl TimeTravel {
    pub(super) fn is_given(&self) -> bool {
        self.version.is_some() || self.timestamp.is_some()
    }

    /// `None` for the latest.
    pub(super) async fn version(&self, table: &TableReader) -> Result<Option<Version>> {
        match (self.version, self.timestamp) {
            (Some(version), _) => existing(Version(version), table).await.map(Some),
            (None, Some(time)) => table.version_at_or_before(time).await.map(Some),
            (None, None) => Ok(None),
        }
    }
}

pub(super) async fn existing(version: Version, table: &TableReader) -> Result<Version> {
    match table.newest_version().await? {
        head if head < version => Err(Error::config(format!("{} has no version {version}", table.name()))
            .help(format!("its newest version is {head}"))),
        _ => Ok(version),
    }
}
