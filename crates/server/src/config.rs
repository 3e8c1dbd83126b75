use std::{path::PathBuf, time::Duration};

use deltatap_core::{Error, Result};
use deltatap_sharing::TableName;
use deltatap_storage::Location;

use crate::{AuditLog, Tls};

/// How a [`Service`](crate::Service) answers. These hold for as long as it runs.
pub struct Settings {
    /// The URL under which clients reach the server. Without it, file URLs follow each request's `Host` header.
    pub public_url: Option<String>,
    pub tls: Option<Tls>,
    pub audit_log: Option<AuditLog>,
    /// How long a file's URL works.
    pub url_lifetime: Duration,
    /// How long a client may take to send a request's head or its body, or may leave a reply unread.
    pub client_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            public_url: None,
            tls: None,
            audit_log: None,
            url_lifetime: Duration::from_secs(3600),
            client_timeout: Duration::from_secs(60),
        }
    }
}

#[derive(Debug, Clone)]
pub struct SharedTable {
    pub name: TableName,
    pub location: Location,
    /// Whether earlier versions and the change data feed are shared, or only the latest snapshot.
    pub history: bool,
    /// Whether the files of a table in an object store pass through this server, rather than come from the store.
    pub relay: bool,
}

impl SharedTable {
    /// Shares a table and its history as `share.schema.table`.
    pub fn new(name: &str, location: Location) -> Result<Self> {
        let name = name.parse::<TableName>().map_err(|error| Error::config(error.to_string()))?;
        Ok(Self { name, location, history: true, relay: false })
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
