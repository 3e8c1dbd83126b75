//! Parses SQL, before any schema is known.

use aws_lc_rs::digest::{Context, SHA256};
use datafusion_sql::sqlparser::{
    ast::{Expr, SelectItem, Visit},
    parser::{Parser, ParserError},
    tokenizer::{Token, Tokenizer},
};
use deltatap_core::{Error, Result};

use super::{
    dialect::Spark,
    limits::{self, MAX_DEPTH},
    on_large_stack,
};

const MAX_BYTES: usize = 256 << 10;

/// One `where` and the `select` that follows it.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub(super) filter: Option<Expr>,
    /// Empty for every column.
    pub(super) select: Vec<SelectItem>,
    /// Whether `select` stands for `group_by` and `aggregate`.
    pub(super) groups: bool,
    /// The SQL without its spacing, comments and letter case.
    pub(super) words: Vec<String>,
    /// The keys of the pipeline file that lead to this query.
    section: Vec<String>,
}

impl Query {
    /// Each of `select` may hold several items, with commas between.
    pub fn parse(filter: Option<&str>, select: &[String]) -> Result<Self> {
        let mut query = Self::default();
        if let Some(sql) = filter {
            query.words.push("where".into());
            query.filter = Some(query.read(sql, |parser| parser.parse_expr()).map_err(|error| error.at("where"))?);
        }
        for sql in select {
            query.words.push(if query.select.is_empty() { "select" } else { "," }.into());
            let items = query.read(sql, |parser| parser.parse_comma_separated(Parser::parse_select_item));
            query.select.extend(items.map_err(|error| error.at("select"))?);
        }
        Ok(query)
    }

    /// Keeps the rows for which `condition` does not hold.
    pub fn excluding(condition: &str) -> Result<Self> {
        let mut query = Self { words: vec!["unless".into()], ..Self::default() };
        let condition = query.read(condition, |parser| parser.parse_expr())?;
        query.filter = Some(Expr::IsNotTrue(Box::new(condition)));
        Ok(query)
    }

    /// Says where in the pipeline file the query stands, for errors that show only once a schema is known.
    #[must_use]
    pub fn within(self, section: &[&str]) -> Self {
        Self { section: section.iter().map(ToString::to_string).collect(), ..self }
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        self.section.iter().rev().fold(error, Error::at)
    }

    /// Whether it has neither `where` nor `select`.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub(super) fn read<T: Visit + Send>(
        &mut self,
        sql: &str,
        rule: fn(&mut Parser<'_>) -> Result<T, ParserError>,
    ) -> Result<T> {
        if sql.len() > MAX_BYTES {
            return Err(Error::config(format!("the SQL is longer than {} KiB", MAX_BYTES >> 10))
                .help("ask the provider to share a view that does this work"));
        }
        let tokens = Tokenizer::new(&Spark::for_text(sql), sql).tokenize_with_location();
        let tokens = tokens.map_err(|error| invalid(error.into()))?;
        self.words.extend(tokens.iter().filter_map(|token| match &token.token {
            Token::Whitespace(_) => None,
            Token::Word(word) => Some(word.value.to_lowercase()),
            other => Some(other.to_string()),
        }));
        on_large_stack(|| {
            let spark = Spark::for_text(sql);
            let mut parser = Parser::new(&spark).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
            let parsed = rule(&mut parser);
            if spark.gave_up() {
                return Err(limits::too_intricate());
            }
            let parsed = parsed.map_err(invalid)?;
            parser.expect_token(&Token::EOF).map_err(invalid)?;
            limits::check(&parsed).map(|()| parsed)
        })
    }
}

/// Stays the same unless the meaning of `queries` may have changed. It is stored in positions.
pub fn digest(queries: &[Query]) -> String {
    let mut hash = Context::new(&SHA256);
    for word in queries.iter().flat_map(|query| &query.words) {
        hash.update(word.as_bytes());
        hash.update(&[0]);
    }
    hex::encode(&hash.finish().as_ref()[..8])
}

fn invalid(error: ParserError) -> Error {
    if error == ParserError::RecursionLimitExceeded {
        return limits::too_deep();
    }
    let reason = error.to_string().replace("sql parser error: ", "").replace("EOF", "the end");
    let remedy = if reason.contains("Expected: ), found: the end") {
        "close the bracket; in a YAML `[...]` or `{...}`, put quotes around an item that has a comma"
    } else {
        "write it as in Spark, without the word WHERE or SELECT: 'text' in straight quotes, `odd names` in backticks"
    };
    Error::config(format!("cannot read the SQL: {reason}")).help(remedy)
}
