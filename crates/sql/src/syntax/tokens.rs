//! The parser's place in a list of tokens, and the standard way to write those that it has read.
//!
//! Invariant: [`Tokens::words`] and [`Tokens::text_since`] give the same results in every release. The first is hashed
//! into stored positions, and the second names columns in targets.

use deltatap_core::{Error, Result};

use super::{
    MAX_DEPTH,
    lexer::{Kind, Token},
    too_deep, unreadable,
};

pub(super) struct Tokens {
    tokens: Vec<Token>,
    styles: Vec<Style>,
    next: usize,
    depth: usize,
}

/// What the parser has found out about a token that matters for writing it.
#[derive(Clone, Copy, Default)]
struct Style {
    is_keyword: bool,
    has_no_space_before: bool,
}

impl Tokens {
    /// The last of `tokens` is the end.
    pub(super) fn new(tokens: Vec<Token>) -> Self {
        Self { styles: vec![Style::default(); tokens.len()], tokens, next: 0, depth: 0 }
    }

    /// Each token without its letter case.
    pub(super) fn words(&self) -> Vec<String> {
        let word = |token: &Token| match token.kind {
            Kind::End => None,
            Kind::Word | Kind::QuotedName => Some(token.value.to_lowercase()),
            Kind::Text => Some(format!("{0}{1}{0}", token.quote, token.value)),
            Kind::Symbol if token.value == "==" => Some(token.value.clone()),
            _ => Some(written(token)),
        };
        self.tokens.iter().filter_map(word).collect()
    }

    pub(super) fn mark(&self) -> usize {
        self.next
    }

    /// The tokens from `mark` on, with keywords in upper case and standard spacing.
    pub(super) fn text_since(&self, mark: usize) -> String {
        let mut text = String::new();
        for (token, style) in self.tokens[mark..self.next].iter().zip(&self.styles[mark..]) {
            let closes = token.kind == Kind::Symbol && [",", ")", "[", "]", ".", ":", "::"].contains(&&*token.value);
            if !(text.is_empty() || text.ends_with(['(', '[']) || closes || style.has_no_space_before) {
                text.push(' ');
            }
            text += &if style.is_keyword { token.value.to_uppercase() } else { written(token) };
        }
        text
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    /// Whether the token that is `ahead` of the next is this symbol, or this keyword in any letter case.
    pub(super) fn is_ahead(&self, ahead: usize, wanted: &str) -> bool {
        let token = self.peek(ahead);
        matches!(token.kind, Kind::Word | Kind::Symbol) && token.value.eq_ignore_ascii_case(wanted)
    }

    pub(super) fn is_at(&self, wanted: &str) -> bool {
        self.is_ahead(0, wanted)
    }

    pub(super) fn advance(&mut self) -> Token {
        let token = self.peek(0).clone();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        token
    }

    /// Reads the next token as a keyword, and gives it in upper case.
    pub(super) fn keyword(&mut self) -> String {
        self.styles[self.next].is_keyword = self.peek(0).kind == Kind::Word;
        self.advance().value.to_uppercase()
    }

    /// Reads these symbols or keywords, which have spaces between them, if they all come next.
    pub(super) fn eat(&mut self, wanted: &str) -> bool {
        let are_next = wanted.split(' ').enumerate().all(|(ahead, word)| self.is_ahead(ahead, word));
        if are_next {
            wanted.split(' ').for_each(|_| _ = self.keyword());
        }
        are_next
    }

    pub(super) fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    /// The next token is written with no space before it.
    pub(super) fn join_next(&mut self) -> &mut Self {
        self.styles[self.next].has_no_space_before = true;
        self
    }

    /// Reads the `>` that ends a type, which may be the first half of a `>>`.
    pub(super) fn close_angle(&mut self) -> Result<()> {
        if self.is_at(">>") || self.is_at(">>>") {
            let rest = Token { value: self.peek(0).value[1..].into(), ..self.peek(0).clone() };
            self.tokens[self.next].value = ">".into();
            self.tokens.insert(self.next + 1, rest);
            self.styles.insert(self.next + 1, Style::default());
        }
        self.join_next().expect(">")
    }

    pub(super) fn expect_end(&self) -> Result<()> {
        if self.peek(0).kind == Kind::End { Ok(()) } else { Err(self.unexpected("the end")) }
    }

    pub(super) fn is_at_name(&self) -> bool {
        matches!(self.peek(0).kind, Kind::Word | Kind::QuotedName)
    }

    pub(super) fn name(&mut self) -> Result<String> {
        if self.is_at_name() { Ok(self.advance().value) } else { Err(self.unexpected("a name")) }
    }

    /// One or more of `rule`, with commas between.
    pub(super) fn list<T>(&mut self, rule: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    /// Runs a rule that may call itself.
    pub(super) fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        self.deepen()?;
        let parsed = rule(self);
        self.depth = depth;
        parsed
    }

    /// Counts one more level, until the end of the innermost [`nested`](Self::nested).
    pub(super) fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
    }

    pub(super) fn unexpected(&self, wanted: &str) -> Error {
        let error = unreadable(format!("Expected: {wanted}, found: {}", written(self.peek(0))));
        if wanted == ")" && self.peek(0).kind == Kind::End {
            return error
                .help("close the bracket; in a YAML `[...]` or `{...}`, put quotes around an item that has a comma");
        }
        error
    }
}

fn written(token: &Token) -> String {
    let Token { kind, value, quote } = token;
    match (kind, value.as_str()) {
        (Kind::Text | Kind::QuotedName, _) => {
            format!("{quote}{}{quote}", value.replace(*quote, &format!("{quote}{quote}")))
        }
        (Kind::Hex, _) => format!("X'{value}'"),
        (Kind::Symbol, "!=") => "<>".into(),
        (Kind::Symbol, "==") => "=".into(),
        _ => value.clone(),
    }
}
