//! From a connection string to transactions.

mod parameters;
mod pool;
mod tls;

use std::{path::PathBuf, time::Duration};

use deltatap_core::{Context, Error, Result};
use tokio_postgres::{Client, Config, config::SslMode, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::pool::{Lease, Pool, Transaction};
use self::{parameters::Parameters, tls::Tls};
use crate::error::{classify, is_tls, timed_out};

/// How to reach one database.
pub(crate) struct Server {
    config: Config,
    tls: Tls,
    /// `host:port/database`, for messages.
    address: String,
}

struct Connection {
    client: Client,
    /// Dropping it closes the socket even in the middle of a statement, which rolls the transaction back.
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Server {
    pub(crate) fn new(url: &str, context: &Context) -> Result<Self> {
        let mut parameters = Parameters::parse(url)?;
        let tls = Tls::new(&mut parameters, context)?;
        let address = parameters.address();
        Ok(Self { config: parameters.into_config()?, tls, address })
    }

    pub(crate) fn certificate_files(&self) -> &[PathBuf] {
        &self.tls.files
    }

    async fn connect(&self) -> Result<Connection> {
        // The driver's own limit is for each socket, and does not cover a server that accepts and then says nothing.
        let hosts = self.config.get_hosts().len() as u32;
        let limit = self.config.get_connect_timeout().map_or(Duration::MAX, |each| each.saturating_mul(hosts + 1));
        let attempts = async {
            let first = match self.attempt(self.tls.first).await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            let about_encryption = |error: &tokio_postgres::Error| {
                is_tls(error) || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            };
            match self.tls.second.filter(|_| about_encryption(&first)) {
                Some(mode) => {
                    self.attempt(mode).await.map_err(|next| if about_encryption(&next) { first } else { next })
                }
                None => Err(first),
            }
        };
        let outcome = tokio::time::timeout(limit, attempts).await.map_err(|_| timed_out());
        outcome.and_then(|outcome| outcome.map_err(classify)).map_err(|error: Error| error.about(&self.address))
    }

    async fn attempt(&self, mode: SslMode) -> Result<Connection, tokio_postgres::Error> {
        let connector = MakeRustlsConnect::new(self.tls.config.clone());
        let (client, driver) = self.config.clone().ssl_mode(mode).connect(connector).await?;
        Ok(Connection { client, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}
