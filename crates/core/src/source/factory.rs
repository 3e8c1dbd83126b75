//! How the `source` section of a pipeline file becomes one [`Source`] or several.
//!
//! The browsing commands, such as `deltatap read`, make the same section from their arguments.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::{
    Source,
    browse::{PlainBrowser, TableBrowser},
};
use crate::{Context, Error, Options, Result};

/// Makes a [`Source`] from the `source` section of a pipeline file.
///
/// The methods that have a default are for the browsing commands. Their defaults work from [`build`](Self::build).
#[async_trait]
pub trait SourceFactory: Send + Sync {
    /// The section's `type`.
    fn kind(&self) -> &'static str;

    /// The JSON Schema of the options that [`build`](Self::build) reads.
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;

    /// Validates the options without using the network.
    fn build(&self, options: Options, context: &Context) -> Result<Tables>;

    /// The option that takes a command's first argument. If this is `topic`, then `deltatap read devices` passes
    /// `topic: devices`.
    fn table_key(&self) -> &'static str {
        "table"
    }

    /// Opens the one table that the options name, without using the network. Override it to offer earlier versions,
    /// files or more details.
    fn browse(&self, options: Options, context: &Context) -> Result<Arc<dyn TableBrowser>> {
        match self.build(options, context)? {
            Tables::One(source) => Ok(Arc::new(PlainBrowser(source))),
            Tables::Many(_) => {
                Err(Error::config("this command takes one table").help("name it in full; `deltatap ls` lists them"))
            }
        }
    }

    /// What `deltatap ls` prints: the tables that the options name.
    async fn list(&self, options: Options, context: &Context) -> Result<Vec<ListedTable>> {
        let names = self.build(options, context)?.names().await?;
        Ok(names.into_iter().map(|name| ListedTable { share: None, schema: None, table: Some(name) }).collect())
    }

    /// What `deltatap describe` prints for a set of tables, such as a share. It is a JSON object.
    async fn describe_catalog(&self, options: Options, context: &Context) -> Result<Value> {
        let names = self.build(options, context)?.names().await?;
        Ok(json!({"tables": names}))
    }
}

/// What a `source` section names.
#[derive(Clone)]
pub enum Tables {
    One(Arc<dyn Source>),
    Many(Arc<dyn Catalog>),
}

impl Tables {
    /// The names of the tables that exist now, sorted. Only a catalog is asked over the network.
    pub async fn names(self) -> Result<Vec<String>> {
        let mut names = match self {
            Self::One(source) => vec![source.info().table],
            Self::Many(catalog) => catalog.tables().await?,
        };
        names.sort();
        Ok(names)
    }
}

/// A set of tables that may grow while it is followed.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// The names of the tables that exist now. Each ends with `.schema.table`.
    async fn tables(&self) -> Result<Vec<String>>;

    /// Opens a table without using the network, so it also succeeds for a table that does not exist.
    fn open(&self, table: &str) -> Result<Arc<dyn Source>>;
}

/// One line of `deltatap ls`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedTable {
    /// `None` for a source that has no shares. Its `table` is then the full name.
    pub share: Option<String>,
    pub schema: Option<String>,
    /// `None` for a share that has no tables.
    pub table: Option<String>,
}
