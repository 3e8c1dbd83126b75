//! Writes names and text into SQL.
//!
//! Invariant: every name is quoted, and all text is escaped.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use deltatap_core::{Error, Result};

/// In bytes. Postgres would cut a longer name short without an error.
const LONGEST_NAME: usize = 63;

/// A table's name, with its schema if one was given. `Display` writes it as SQL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TableName {
    pub(crate) schema: Option<String>,
    name: String,
}

impl TableName {
    /// Reads `table` or `schema.table`, where a part is folded to lower case unless it is in double quotes.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut parts = vec![String::new()];
        let mut in_quotes = false;
        let mut rest = text.trim().chars().peekable();
        while let Some(c) = rest.next() {
            let last = parts.len() - 1;
            match c {
                '"' if in_quotes && rest.next_if_eq(&'"').is_some() => parts[last].push('"'),
                '"' => in_quotes = !in_quotes,
                _ if in_quotes => parts[last].push(c),
                '.' => parts.push(String::new()),
                _ => parts[last].push(c.to_ascii_lowercase()),
            }
        }
        if in_quotes || parts.len() > 2 {
            return Err(Error::config("expected `table` or `schema.table`")
                .help("the database belongs in `url`; put a name that has a dot in double quotes"));
        }
        parts.iter().try_for_each(|part| check_name(part))?;
        Ok(Self { name: parts.remove(parts.len() - 1), schema: parts.pop() })
    }

    /// Another table in the same schema.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }

    /// SQL for the table's id, which is null if there is no such table.
    pub(crate) fn regclass(&self) -> String {
        format!("to_regclass({})", literal(&self.to_string()))
    }

    /// The name without quotes, for messages.
    pub(crate) fn plain(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", quote(schema))?;
        }
        f.write_str(&quote(&self.name))
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains('\0') {
        return Err(Error::config(format!("{name:?} cannot be a name in Postgres"))
            .help(format!("use 1 to {LONGEST_NAME} bytes; `select` renames a column with AS")));
    }
    Ok(())
}

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string constant that reads the same whatever `standard_conforming_strings` is.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub(crate) fn join(separator: &str, items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

/// A short digest of `text`, for use in a name of limited length. It must be the same in every release.
pub(crate) fn fingerprint(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_names_read_as_in_sql() {
        for (typed, sql) in [("Orders", r#""orders""#), (r#"A."b.""C""#, r#""a"."b.""C""#), ("a-b; c", r#""a-b; c""#)] {
            assert_eq!(TableName::parse(typed).unwrap().to_string(), sql);
        }
        for typed in ["", "a.", "a.b.c", "\"a", &"é".repeat(32)] {
            assert!(TableName::parse(typed).is_err(), "{typed}");
        }
    }
}
