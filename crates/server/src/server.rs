//! A service with one token that reads every table, for demos and tests.

use std::{sync::Arc, time::Duration};

use deltatap_core::{Error, Result, Secret};

use crate::{Catalog, Grant, Recipient, Service, Settings, SharedTable, Token, random_token};

/// What a [`Server`] shares, and under which token.
#[derive(Debug, Clone)]
pub struct Config {
    /// Shares and schemas are not declared. One exists if a table's name mentions it.
    pub tables: Vec<SharedTable>,
    /// The bearer token that every request must carry.
    pub token: Secret,
    /// How long a file's URL works.
    pub url_lifetime: Duration,
}

impl Config {
    /// Shares `tables` under a random token, with URLs that last an hour.
    pub fn new(tables: impl IntoIterator<Item = SharedTable>) -> Self {
        Self {
            tables: tables.into_iter().collect(),
            token: random_token(),
            url_lifetime: Settings::default().url_lifetime,
        }
    }
}

/// A running server. It stops when it is dropped.
#[derive(Debug)]
pub struct Server {
    service: Service,
    token: Secret,
}

impl Server {
    /// Listens on `address`, such as `127.0.0.1:8080`. Port 0 picks a free one.
    pub async fn bind(address: &str, config: Config) -> Result<Self> {
        let Config { tables, token, url_lifetime } = config;
        if token.expose().trim().is_empty() {
            return Err(Error::config("the bearer token is empty").help("give a long random token"));
        }
        let owner =
            Recipient { name: "owner".into(), grants: vec![Grant::new([])], tokens: vec![Token::of(&token, None)] };
        let catalog = Arc::new(Catalog::new(tables, vec![owner])?);
        let settings = Settings { url_lifetime, ..Settings::default() };
        Ok(Self { service: Service::start(address, settings, move || Some(catalog.clone())).await?, token })
    }

    pub fn endpoint(&self) -> &str {
        self.service.endpoint()
    }

    /// The text of a `config.share` for this server. It holds the token.
    pub fn profile(&self) -> String {
        crate::profile(self.endpoint(), &self.token, None)
    }
}
