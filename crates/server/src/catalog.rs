//! What is shared, and with whom.
//!
//! Invariant: a token leads only to the tables that were granted, so to its holder the others do not exist.

use std::sync::Arc;

use deltatap_core::{Error, Result};
use deltatap_sharing::TableName;

use crate::{SharedTable, Token, table::ServedTable, token::hash_of};

#[derive(Debug, Clone)]
pub struct Recipient {
    pub name: String,
    pub grants: Vec<Grant>,
    /// More than one while a token is being replaced.
    pub tokens: Vec<Token>,
}

/// Every table of a share or of a schema, or one table.
#[derive(Debug, Clone)]
pub struct Grant(Vec<String>);

impl Grant {
    /// Takes the first parts of a table's name, in any letter case. No parts grant every share.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_lowercase).collect())
    }

    pub fn covers(&self, table: &TableName) -> bool {
        key_of(table).starts_with(&self.0)
    }
}

pub(crate) fn key_of(name: &TableName) -> [String; 3] {
    [&name.share, &name.schema, &name.table].map(|part| part.to_lowercase())
}

pub struct Catalog {
    passes: Vec<Arc<Pass>>,
}

/// One token, and all that it opens.
pub(crate) struct Pass {
    pub recipient: String,
    pub token: Token,
    pub id: String,
    /// By name, so that a share's and a schema's tables are neighbours.
    pub tables: Vec<Arc<ServedTable>>,
}

impl Catalog {
    /// Shares and schemas exist by being named in `tables`.
    pub fn new(tables: Vec<SharedTable>, recipients: Vec<Recipient>) -> Result<Self> {
        let mut tables: Vec<_> = tables.into_iter().map(ServedTable::new).map(Arc::new).collect();
        tables.sort_by(|a, b| a.key.cmp(&b.key));
        if let Some([_, twin]) = tables.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(Error::config(format!("{} is shared twice", twin.name)).help("rename one of the tables"));
        }
        let mut passes = Vec::new();
        for Recipient { name, grants, tokens } in recipients {
            let is_granted = |table: &&Arc<ServedTable>| grants.iter().any(|grant| grant.covers(&table.name));
            let tables: Vec<_> = tables.iter().filter(is_granted).cloned().collect();
            let pass = |token: Token| Pass { recipient: name.clone(), id: token.id(), token, tables: tables.clone() };
            passes.extend(tokens.into_iter().map(pass).map(Arc::new));
        }
        Ok(Self { passes })
    }

    /// Takes as long whichever token matches, and however nearly.
    pub(crate) fn pass_for(&self, token: &str) -> Option<Arc<Pass>> {
        let sha256 = hash_of(token);
        self.passes.iter().fold(None, |found, pass| pass.token.has_hash(&sha256).then_some(pass).or(found)).cloned()
    }

    pub(crate) fn pass_with_id(&self, id: &str) -> Option<&Arc<Pass>> {
        self.passes.iter().find(|pass| pass.id == id)
    }
}
