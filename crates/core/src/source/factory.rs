//! How the `source` section of a pipeline file becomes one [`Source`] or several.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::{Schema, SchemaGenerator};

use super::Source;
use crate::{Context, Options, Result};

/// Makes a [`Source`] from the `source` section of a pipeline file.
pub trait SourceFactory: Send + Sync {
    /// The section's `type`.
    fn kind(&self) -> &'static str;

    /// The JSON Schema of the options that [`build`](Self::build) reads.
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;

    /// Validates the options without using the network.
    fn build(&self, options: Options, context: &Context) -> Result<Tables>;
}

/// What a `source` section names.
#[derive(Clone)]
pub enum Tables {
    One(Arc<dyn Source>),
    Many(Arc<dyn Catalog>),
}

/// A set of tables that may grow while it is followed.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// The names of the tables that there are now. Each ends with `.schema.table`.
    async fn tables(&self) -> Result<Vec<String>>;

    /// It uses no network, so it also succeeds for a table that does not exist.
    fn open(&self, table: &str) -> Result<Arc<dyn Source>>;
}
