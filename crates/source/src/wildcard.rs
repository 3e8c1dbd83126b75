//! The tables of a share that a name with `*` stands for.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Catalog, Result, Source, TablePattern};

use crate::{config::Share, log::sharing_error};

pub(crate) struct Wildcard {
    pub share: Share,
    pub pattern: TablePattern,
    pub exclude: Vec<TablePattern>,
}

#[async_trait]
impl Catalog for Wildcard {
    async fn tables(&self) -> Result<Vec<String>> {
        let listed = self.share.client.all_tables(&self.share.name.share).await.map_err(sharing_error)?;
        let wanted =
            |name: &String| self.pattern.matches(name) && !self.exclude.iter().any(|left_out| left_out.matches(name));
        Ok(listed.iter().map(|table| table.full_name().to_string()).filter(wanted).collect())
    }

    fn open(&self, table: &str) -> Result<Arc<dyn Source>> {
        Ok(self.share.table(table.parse().map_err(sharing_error)?).source())
    }
}
