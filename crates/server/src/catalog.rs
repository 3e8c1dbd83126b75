//! What is shared, and with whom.
//!
//! Invariant: a token leads only to the tables that its recipient was granted. Its holder cannot tell any other table
//! from one that does not exist.

use std::sync::Arc;

use deltatap_core::{Error, Result};
use deltatap_sharing::TableName;

use crate::{
    SharedTable, Token,
    failure::Failure,
    table::{ServedTable, key_of},
    token::hash_of,
};

/// Someone with whom tables are shared.
#[derive(Debug, Clone)]
pub struct Recipient {
    pub name: String,
    pub grants: Vec<Grant>,
    /// A recipient has more than one while a token is being replaced.
    pub tokens: Vec<Token>,
}

/// The right to read one table, or every table of a share or of a schema.
#[derive(Debug, Clone)]
pub struct Grant(Vec<String>);

impl Grant {
    /// Takes the first parts of a table's name, in any letter case. For example, `["sales", "eu"]` grants that schema.
    /// An empty list grants every share.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_lowercase).collect())
    }

    pub fn covers(&self, table: &TableName) -> bool {
        key_of(table).starts_with(&self.0)
    }
}

/// Every token, with the tables that it may read.
pub struct Catalog {
    holders: Vec<Arc<TokenHolder>>,
}

/// One token of a recipient, and the tables that it may read.
pub(crate) struct TokenHolder {
    pub recipient: String,
    pub token: Token,
    pub token_id: String,
    /// Sorted by name, so that the tables of a share or of a schema are next to each other.
    pub tables: Vec<Arc<ServedTable>>,
}

impl Catalog {
    /// Shares and schemas are not declared. One exists if a table's name mentions it.
    pub fn new(tables: Vec<SharedTable>, recipients: Vec<Recipient>) -> Result<Self> {
        let mut tables: Vec<_> = tables.into_iter().map(ServedTable::new).map(Arc::new).collect();
        tables.sort_by(|a, b| a.key.cmp(&b.key));
        if let Some([_, twin]) = tables.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(Error::config(format!("{} is shared twice", twin.name)).help("rename one of the tables"));
        }
        let mut holders = Vec::new();
        for Recipient { name, grants, tokens } in recipients {
            let is_granted = |table: &&Arc<ServedTable>| grants.iter().any(|grant| grant.covers(&table.name));
            let tables: Vec<_> = tables.iter().filter(is_granted).cloned().collect();
            for token in tokens {
                let holder =
                    TokenHolder { recipient: name.clone(), token_id: token.id(), token, tables: tables.clone() };
                holders.push(Arc::new(holder));
            }
        }
        Ok(Self { holders })
    }

    /// Compares `token` with every stored hash, each in constant time. So the time taken does not show which token
    /// matched, or how nearly.
    pub(crate) fn holder_of(&self, token: &str) -> Option<Arc<TokenHolder>> {
        let sha256 = hash_of(token);
        let holders = self.holders.iter();
        holders.fold(None, |matched, holder| holder.token.has_hash(&sha256).then_some(holder).or(matched)).cloned()
    }

    pub(crate) fn holder_with_id(&self, token_id: &str) -> Option<&Arc<TokenHolder>> {
        self.holders.iter().find(|holder| holder.token_id == token_id)
    }
}

/// Gives the catalog as it is now. Every request asks again, so a changed catalog takes effect at once.
#[derive(Clone)]
pub(crate) struct LiveCatalog(Arc<dyn Fn() -> Option<Arc<Catalog>> + Send + Sync>);

impl LiveCatalog {
    pub(crate) fn new(current: impl Fn() -> Option<Arc<Catalog>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(current))
    }

    /// While there is no catalog, the failure tells the client to try again later.
    pub(crate) fn current(&self) -> Result<Arc<Catalog>, Failure> {
        (self.0)().ok_or_else(|| Failure::unavailable("the server cannot answer just now"))
    }
}
