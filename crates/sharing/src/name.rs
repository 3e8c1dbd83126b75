//! The names and addresses of shared tables.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// The full name of a shared table. Servers compare names without regard to case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub share: String,
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(share: impl Into<String>, schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { share: share.into(), schema: schema.into(), table: table.into() }
    }

    /// The path of one of the table's endpoints, as segments that are not yet escaped.
    pub(crate) fn path<'a>(&'a self, endpoint: &[&'a str]) -> Vec<&'a str> {
        [&["shares", &self.share, "schemas", &self.schema, "tables", &self.table], endpoint].concat()
    }
}

/// Reads `share.schema.table`. Only the share's name may hold dots.
impl FromStr for TableName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let valid = |name: &str| !name.is_empty() && !name.contains(|c: char| c == '/' || c.is_control());
        match text.trim().rsplitn(3, '.').collect::<Vec<_>>()[..] {
            [table, schema, share] if [table, schema, share].into_iter().all(valid) => {
                Ok(Self::new(share, schema, table))
            }
            _ => Err(Error::invalid(format!("{text:?} is not a table name of the form share.schema.table"))),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.share, self.schema, self.table)
    }
}

/// Splits `profile#share.schema.table` into the profile's path and the name, or gives `None` if there is no `#`.
pub fn split_address(address: &str) -> Option<(&str, &str)> {
    address.rsplit_once('#')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_splits_at_the_last_hash_and_a_share_may_hold_dots() {
        let (profile, name) = split_address("./a#b.share#acme.com.eu.orders").unwrap();
        assert_eq!(profile, "./a#b.share");
        assert_eq!(name.parse::<TableName>().unwrap(), TableName::new("acme.com", "eu", "orders"));
        for bad in ["eu.orders", "a..c", "a.b.", "a.b.c/d"] {
            assert!(bad.parse::<TableName>().is_err(), "{bad}");
        }
    }
}
