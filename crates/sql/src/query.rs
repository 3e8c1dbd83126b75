//! A `where` and a `select` that have been parsed, before any schema is known.

use aws_lc_rs::digest::{Context, SHA256};
use deltatap_core::{Error, Result};

use crate::{
    datum::boolean_literal,
    syntax::{Item, Syntax, parse_condition, parse_items},
};

/// One `where` and the `select` that follows it.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub(crate) filter: Option<Item>,
    /// Empty for every column.
    pub(crate) select: Vec<Item>,
    /// Whether `select` stands for `group_by` and `aggregate`.
    pub(crate) groups: bool,
    /// The SQL without its spacing, comments and letter case.
    words: Vec<String>,
    /// The keys of the pipeline file that lead to this query.
    section: Vec<String>,
}

impl Query {
    /// Each of `select` may hold several items, with commas between.
    pub fn parse(filter: Option<&str>, select: &[String]) -> Result<Self> {
        let mut query = Self::default();
        if let Some(sql) = filter {
            query.filter = Some(query.read_condition("where", sql).map_err(|error| error.at("where"))?);
        }
        query.select = query.read_items("select", select)?;
        Ok(query)
    }

    /// Keeps the rows for which `condition` does not hold.
    pub fn excluding(condition: &str) -> Result<Self> {
        let mut query = Self::default();
        let item = query.read_condition("unless", condition)?;
        let holds = Syntax::Call("<=>".into(), vec![item.syntax, Syntax::Literal(boolean_literal(true))]);
        query.filter = Some(Item { syntax: Syntax::Call("not".into(), vec![holds]), ..item });
        Ok(query)
    }

    /// Says where in the pipeline file the query stands, for errors that show only once a schema is known.
    #[must_use]
    pub fn within(self, section: &[&str]) -> Self {
        Self { section: section.iter().map(ToString::to_string).collect(), ..self }
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        self.section.iter().rev().fold(error, Error::at)
    }

    /// Whether it has neither `where` nor `select`.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    fn read_condition(&mut self, setting: &str, sql: &str) -> Result<Item> {
        let (item, words) = parse_condition(sql)?;
        self.words.extend([setting.into()].into_iter().chain(words));
        Ok(item)
    }

    pub(crate) fn read_items(&mut self, setting: &str, texts: &[String]) -> Result<Vec<Item>> {
        let mut all = Vec::new();
        for sql in texts {
            let (items, words) = parse_items(sql).map_err(|error| error.at(setting))?;
            self.words.push(if all.is_empty() { setting } else { "," }.into());
            self.words.extend(words);
            all.extend(items);
        }
        Ok(all)
    }
}

/// Stays the same unless the text of `queries` has changed in a way that may change their meaning. It is stored in
/// positions.
pub fn digest(queries: &[Query]) -> String {
    let mut hash = Context::new(&SHA256);
    for word in queries.iter().flat_map(|query| &query.words) {
        hash.update(word.as_bytes());
        hash.update(&[0]);
    }
    hex::encode(&hash.finish().as_ref()[..8])
}
