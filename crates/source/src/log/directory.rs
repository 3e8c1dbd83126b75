//! Reaches a shared table's folder with temporary credentials.

use async_trait::async_trait;
use chrono::Utc;
use deltatap_core::{Context, Error, Result};
use deltatap_delta_log::DeltaLog;
use deltatap_sharing::TemporaryCredentials;
use deltatap_storage::{Location, StorageOptions};
use tokio::sync::Mutex;

use super::{direct::TableFolder, errors::sharing_error, table_client::TableClient};

pub(super) struct SharedFolder {
    table: TableClient,
    storage: StorageOptions,
    context: Context,
    /// For the table's own folder.
    main: Mutex<Option<Lease>>,
    /// Other folders that hold some of the table's files, each with credentials of its own.
    auxiliary: Vec<(String, Mutex<Option<Lease>>)>,
}

/// A folder, opened with credentials that will expire.
struct Lease {
    log: DeltaLog,
    /// The time halfway to their expiry, in milliseconds since 1970.
    renew_at: i64,
}

impl SharedFolder {
    pub(super) fn new(table: TableClient, storage: StorageOptions, context: Context, auxiliary: Vec<String>) -> Self {
        let auxiliary = auxiliary.into_iter().map(|folder| (folder, Mutex::default())).collect();
        Self { table, storage, context, main: Mutex::default(), auxiliary }
    }

    /// Opens a folder, with new credentials if they are due. A `folder` of `None` is the table's own.
    async fn enter(&self, folder: Option<&str>, lease: &Mutex<Option<Lease>>) -> Result<DeltaLog> {
        let mut lease = lease.lock().await;
        let now = Utc::now().timestamp_millis();
        if let Some(lease) = lease.as_ref().filter(|lease| now < lease.renew_at) {
            return Ok(lease.log.clone());
        }
        let granted = self.table.client.temporary_credentials(&self.table.name, folder).await.map_err(sharing_error)?;
        let location = Location::open(&granted.location, &self.options(&granted)?, &self.context)?;
        let renewed = Lease { log: DeltaLog::new(location), renew_at: now.midpoint(granted.expiration_time) };
        Ok(lease.insert(renewed).log.clone())
    }

    /// The options hold one cloud's credentials. So a location in another cloud, or on the local disk, fails to open.
    fn options(&self, granted: &TemporaryCredentials) -> Result<StorageOptions> {
        let options = self.storage.clone();
        match granted {
            TemporaryCredentials { aws_temp_credentials: Some(aws), .. } => Ok(options
                .with("aws_access_key_id", aws.access_key_id.as_str())
                .with("aws_secret_access_key", aws.secret_access_key.expose())
                .with("aws_session_token", aws.session_token.expose())),
            TemporaryCredentials { azure_user_delegation_sas: Some(azure), .. } => {
                Ok(options.with("azure_storage_sas_token", azure.sas_token.expose()))
            }
            TemporaryCredentials { gcp_oauth_token: Some(google), .. } => {
                Ok(options.with("google_bearer_token", google.oauth_token.expose()))
            }
            _ => Err(Error::failed(format!("the credentials for {} are not for S3, Azure or Google", self.table.name))
                .help("ask the provider to share the table by URL")),
        }
    }
}

#[async_trait]
impl TableFolder for SharedFolder {
    async fn log(&self) -> Result<DeltaLog> {
        self.enter(None, &self.main).await
    }

    async fn locate(&self, path: &str) -> Result<Location> {
        let holds = |folder: &str| path.starts_with(&format!("{}/", folder.trim_end_matches('/')));
        let log = match self.auxiliary.iter().find(|(folder, _)| holds(folder)) {
            Some((folder, lease)) => self.enter(Some(folder), lease).await?,
            None => self.log().await?,
        };
        log.location().resolve(path)
    }
}
