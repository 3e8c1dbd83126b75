//! Tells the parser how Spark's SQL is written: its quotes, escapes and names.
//!
//! The parser has a Spark dialect of its own, but that reads backslashes in strings differently from Spark.

use std::cell::Cell;

use datafusion_sql::sqlparser::{
    ast::{Expr, Ident, ObjectName},
    dialect::Dialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

#[derive(Debug)]
pub(super) struct SparkDialect {
    /// How many more expressions the parser may start. It tries each level of an invalid expression in two ways, so
    /// without a limit it could take exponential time.
    attempts_left: Cell<usize>,
}

impl SparkDialect {
    pub(super) fn for_text(sql: &str) -> Self {
        Self { attempts_left: Cell::new(10_000 + 2 * sql.len()) }
    }

    pub(super) fn gave_up(&self) -> bool {
        self.attempts_left.get() == 0
    }
}

impl Dialect for SparkDialect {
    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        self.attempts_left.update(|left| left.saturating_sub(1));
        if self.gave_up() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        // `array(1, 2)` is a function call in Spark. The parser would expect a subquery in the brackets.
        let is_array = parser.peek_nth_token_ref(1).token == Token::LParen && parser.parse_keyword(Keyword::ARRAY);
        is_array.then(|| parser.parse_function(ObjectName::from(vec![Ident::new("array")])))
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '`'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || ch == '_'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn ignores_wildcard_escapes(&self) -> bool {
        true
    }

    fn supports_select_wildcard_except(&self) -> bool {
        true
    }

    fn supports_long_type_as_bigint(&self) -> bool {
        true
    }

    fn supports_bang_not_operator(&self) -> bool {
        true
    }
}
