use std::{path::PathBuf, time::Duration};

use deltatap_core::{Error, Result, Secret};
use deltatap_sharing::TableName;
use deltatap_storage::Location;

use crate::signing::random_bytes;

#[derive(Debug, Clone)]
pub struct Config {
    /// Shares and schemas exist by being named here.
    pub tables: Vec<SharedTable>,
    /// The bearer token that every request must carry.
    pub token: Secret,
    /// How long a file's URL works.
    pub url_lifetime: Duration,
    /// The most items in one page of a listing.
    pub listing_page_size: usize,
}

impl Config {
    /// Shares `tables` under a random token, with URLs that last an hour.
    pub fn new(tables: impl IntoIterator<Item = SharedTable>) -> Self {
        Self {
            tables: tables.into_iter().collect(),
            token: hex::encode(random_bytes()).into(),
            url_lifetime: Duration::from_secs(3600),
            listing_page_size: 500,
        }
    }
}

#[derive(Debug, Clone)]
pub struct SharedTable {
    pub name: TableName,
    pub location: Location,
    /// Whether earlier versions and the change data feed are shared, or only the latest snapshot.
    pub history: bool,
}

impl SharedTable {
    /// Shares a table and its history as `share.schema.table`.
    pub fn new(name: &str, location: Location) -> Result<Self> {
        let name = name.parse::<TableName>().map_err(|error| Error::config(error.to_string()))?;
        Ok(Self { name, location, history: true })
    }

    /// As [`new`](Self::new), for a local folder.
    pub fn local(name: &str, folder: impl Into<PathBuf>) -> Result<Self> {
        Self::new(name, Location::local(folder)?)
    }

    #[must_use]
    pub fn without_history(self) -> Self {
        Self { history: false, ..self }
    }
}
