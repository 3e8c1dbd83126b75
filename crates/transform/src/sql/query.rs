//! Parses the SQL of a pipeline file. No schema is known yet, so names and types are checked later, in `bind`.

use aws_lc_rs::digest::{Context, SHA256};
use datafusion_sql::sqlparser::{
    ast::{Expr, SelectItem, Visit},
    parser::{Parser, ParserError},
    tokenizer::{Token, Tokenizer},
};
use deltatap_core::{Aggregate, Error, Result};

use super::{
    aggregates,
    dialect::SparkDialect,
    limits::{self, MAX_DEPTH},
    stack::on_large_stack,
};

const MAX_BYTES: usize = 256 << 10;

/// One `where` and the `select` that follows it.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub(super) filter: Option<Expr>,
    /// Empty for every column.
    pub(super) select: Vec<SelectItem>,
    /// Whether `select` was made from a rollup's `group_by` and `aggregate`.
    pub(super) is_grouping: bool,
    /// The SQL's tokens, without spacing and comments, and with names in lower case. [`digest`] hashes them.
    words: Vec<String>,
    /// The keys that lead to this query in the pipeline file, such as `sinks` and a sink's name.
    section: Vec<String>,
}

impl Query {
    /// Each string of `select` may hold several items, with commas between them.
    pub fn parse(filter: Option<&str>, select: &[String]) -> Result<Self> {
        let mut query = Self::default();
        if let Some(sql) = filter {
            query.words.push("where".into());
            query.filter = Some(query.read(sql, |parser| parser.parse_expr()).map_err(|error| error.at("where"))?);
        }
        query.select = query.read_items("select", select)?;
        Ok(query)
    }

    /// Parses a rollup's settings. The query gives the columns of `group_by`, and then each aggregate's argument under
    /// the aggregate's name.
    pub fn grouping(group_by: &[String], aggregate: &[String]) -> Result<(Self, Vec<Aggregate>)> {
        let mut query = Self { is_grouping: true, ..Self::default() };
        let groups = query.read_items("group_by", group_by)?;
        let calls = query.read_items("aggregate", aggregate)?;
        let (aggregates, arguments): (_, Vec<_>) = calls.iter().map(aggregates::split).collect::<Result<_>>()?;
        query.select = [groups, arguments].concat();
        Ok((query, aggregates))
    }

    /// A query that keeps the rows for which `condition` is false or null.
    pub fn excluding(condition: &str) -> Result<Self> {
        let mut query = Self { words: vec!["unless".into()], ..Self::default() };
        let condition = query.read(condition, |parser| parser.parse_expr())?;
        query.filter = Some(Expr::IsNotTrue(Box::new(condition)));
        Ok(query)
    }

    /// Notes where the query stands in the pipeline file. Errors that show only once a schema is known point there.
    #[must_use]
    pub fn within(self, section: &[&str]) -> Self {
        Self { section: section.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Makes `error` point to this query's section of the pipeline file.
    pub(super) fn locate(&self, error: Error) -> Error {
        self.section.iter().rev().fold(error, Error::at)
    }

    /// Whether it has neither `where` nor `select`.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Parses the list of columns that the pipeline file gives for `setting`.
    fn read_items(&mut self, setting: &str, texts: &[String]) -> Result<Vec<SelectItem>> {
        let mut items = Vec::new();
        for sql in texts {
            self.words.push(if items.is_empty() { setting } else { "," }.into());
            let parsed = self.read(sql, |parser| parser.parse_comma_separated(Parser::parse_select_item));
            items.extend(parsed.map_err(|error| error.at(setting))?);
        }
        Ok(items)
    }

    /// Parses all of `sql` by `rule`, checks it against the limits, and adds its tokens to `words`.
    fn read<T: Visit + Send>(&mut self, sql: &str, rule: fn(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T> {
        if sql.len() > MAX_BYTES {
            return Err(Error::config(format!("the SQL is longer than {} KiB", MAX_BYTES >> 10))
                .help("ask the provider to share a view that does this work"));
        }
        let tokens = Tokenizer::new(&SparkDialect::for_text(sql), sql).tokenize_with_location();
        let tokens = tokens.map_err(|error| invalid(error.into()))?;
        self.words.extend(tokens.iter().filter_map(|token| match &token.token {
            Token::Whitespace(_) => None,
            Token::Word(word) => Some(word.value.to_lowercase()),
            other => Some(other.to_string()),
        }));
        on_large_stack(|| {
            let dialect = SparkDialect::for_text(sql);
            let mut parser = Parser::new(&dialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
            let parsed = rule(&mut parser);
            if dialect.gave_up() {
                return Err(limits::too_intricate());
            }
            let parsed = parsed.map_err(invalid)?;
            parser.expect_token(&Token::EOF).map_err(invalid)?;
            limits::check(&parsed).map(|()| parsed)
        })
    }
}

/// A hash of `queries` that ignores spacing, comments and the letter case of names.
///
/// It is stored with a stream's position, so that a later run notices when the SQL has changed.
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
