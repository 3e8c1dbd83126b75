//! The tables of a share that a name with `*` stands for.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Catalog, Result, Source, TablePattern};

use crate::{log::sharing_error, shared_tables::SharedTables};

pub(crate) struct Wildcard {
    pub share: SharedTables,
    pub pattern: TablePattern,
    pub exclude: Vec<TablePattern>,
}

#[async_trait]
impl Catalog for Wildcard {
    async fn tables(&self) -> Result<Vec<String>> {
        let listed = self.share.client.all_tables(&self.share.name.share).await.map_err(sharing_error)?;
        let is_included =
            |name: &String| self.pattern.matches(name) && !self.exclude.iter().any(|left_out| left_out.matches(name));
        Ok(listed.iter().map(|table| table.full_name().to_string()).filter(is_included).collect())
    }

    fn open(&self, table: &str) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self.share.open(table.parse().map_err(sharing_error)?)))
    }
}
