//! Cuts SQL text into tokens.

use deltatap_core::Result;

use super::unreadable;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Word,
    /// A name in backticks.
    QuotedName,
    Text,
    /// `X'1f'`
    Hex,
    Number,
    Symbol,
    End,
}

#[derive(Debug, Clone)]
pub(super) struct Token {
    pub(super) kind: Kind,
    /// Without its quotes and escapes.
    pub(super) value: String,
    /// The quote that text was written in.
    pub(super) quote: char,
}

/// Longer ones come first.
const SYMBOLS: [&str; 34] = [
    "<=>", ">>>", "<<", ">>", "<=", ">=", "<>", "!=", "!<", "!>", "==", "||", "->", "::", "(", ")", "[", "]", ",", ".",
    ":", "+", "-", "*", "/", "%", "<", ">", "=", "!", "~", "&", "|", "^",
];

pub(super) fn tokenize(sql: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut rest = skip_blanks(sql)?;
    while !rest.is_empty() {
        let (token, after) = next_token(rest)?;
        tokens.push(token);
        rest = skip_blanks(after)?;
    }
    tokens.push(Token { kind: Kind::End, value: "the end".into(), quote: '\'' });
    Ok(tokens)
}

fn skip_blanks(mut sql: &str) -> Result<&str> {
    loop {
        sql = sql.trim_start();
        if sql.starts_with("--") {
            sql = sql.split_once('\n').map_or("", |(_, next_line)| next_line);
        } else if sql.starts_with("/*") {
            sql = after_comment(sql)?;
        } else {
            return Ok(sql);
        }
    }
}

/// Comments may nest.
fn after_comment(sql: &str) -> Result<&str> {
    let mut depth = 0;
    let mut at = 0;
    while let Some(pair) = sql.as_bytes().get(at..at + 2) {
        let change = i32::from(pair == b"/*") - i32::from(pair == b"*/");
        depth += change;
        at += if change == 0 { 1 } else { 2 };
        if depth == 0 {
            return Ok(&sql[at..]);
        }
    }
    Err(unreadable("a comment is not closed"))
}

fn is_word_part(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn next_token(sql: &str) -> Result<(Token, &str)> {
    let plain = |kind, length: usize| Ok((Token { kind, value: sql[..length].into(), quote: '\'' }, &sql[length..]));
    match sql.as_bytes() {
        [b'`', ..] => quoted(Kind::QuotedName, sql, false),
        [b'\'' | b'"', ..] => quoted(Kind::Text, sql, true),
        [b'r' | b'R', b'\'' | b'"', ..] => quoted(Kind::Text, &sql[1..], false),
        [b'x' | b'X', b'\'' | b'"', ..] => quoted(Kind::Hex, &sql[1..], false),
        _ if let Some(length) = number_length(sql) => plain(Kind::Number, length),
        _ if sql.starts_with(is_word_part) => plain(Kind::Word, sql.find(|it| !is_word_part(it)).unwrap_or(sql.len())),
        _ if let Some(symbol) = SYMBOLS.iter().find(|it| sql.starts_with(**it)) => plain(Kind::Symbol, symbol.len()),
        _ => Err(unreadable(format!("unexpected {}", sql.chars().next().unwrap_or_default()))),
    }
}

/// `None` unless `sql` starts with a number. `1st` is a name.
fn number_length(sql: &str) -> Option<usize> {
    let after_digits = |text| str::trim_start_matches(text, |letter: char| letter.is_ascii_digit());
    let rest = after_digits(sql);
    let mut rest = rest.strip_prefix('.').map_or(rest, after_digits);
    if !sql[..sql.len() - rest.len()].contains(|letter: char| letter.is_ascii_digit()) {
        return None;
    }
    let exponent = rest.strip_prefix(['e', 'E']).map(|it| it.strip_prefix(['+', '-']).unwrap_or(it));
    if let Some(digits) = exponent.filter(|it| it.starts_with(|letter: char| letter.is_ascii_digit())) {
        rest = after_digits(digits);
    }
    let suffix = &rest[..rest.find(|it| !is_word_part(it)).unwrap_or(rest.len())];
    let is_type = ["", "Y", "S", "L", "F", "D", "BD"].iter().any(|known| known.eq_ignore_ascii_case(suffix));
    is_type.then_some(sql.len() - rest.len() + suffix.len())
}

/// `sql` starts with a quote. Within it, that quote is written twice.
fn quoted(kind: Kind, sql: &str, has_escapes: bool) -> Result<(Token, &str)> {
    let mut letters = sql.chars();
    let quote = letters.next().unwrap_or_default();
    let may_double = has_escapes || kind == Kind::QuotedName;
    // An escape names a UTF-16 unit, which may be half of a character.
    let mut units = Vec::new();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if has_escapes => letters = unescape(letters.as_str(), &mut units).chars(),
            _ if letter != quote => units.extend_from_slice(letter.encode_utf16(&mut [0; 2])),
            _ if may_double && letters.as_str().starts_with(quote) => units.extend(letters.next().map(|it| it as u16)),
            _ => {
                let value = String::from_utf16(&units).map_err(|_| unreadable("text has half of a surrogate pair"))?;
                return Ok((Token { kind, value, quote }, letters.as_str()));
            }
        }
    }
    Err(unreadable(format!("the quote {quote} is not closed")))
}

/// Reads what follows a backslash, and returns the rest.
fn unescape<'a>(sql: &'a str, units: &mut Vec<u16>) -> &'a str {
    let number = |digits: Option<&str>, radix| {
        u32::from_str_radix(digits.filter(|it| it.chars().all(|digit| digit.is_digit(radix)))?, radix).ok()
    };
    let mut letters = sql.chars();
    let (text, length) = match letters.next() {
        None => return sql,
        Some('u') if let Some(unit) = number(sql.get(1..5), 16) => {
            units.push(unit as u16);
            return &sql[5..];
        }
        Some('U') if let Some(letter) = number(sql.get(1..9), 16).and_then(char::from_u32) => (letter.to_string(), 9),
        Some('0' | '1') if let Some(code) = number(sql.get(..3), 8) => (char::from(code as u8).to_string(), 3),
        // These stay escaped, for `LIKE`.
        Some(wildcard @ ('%' | '_')) => (format!("\\{wildcard}"), 1),
        Some(letter) => {
            let meant = "0bnrtZ".find(letter).map_or(letter, |index| b"\0\x08\n\r\t\x1a"[index].into());
            (meant.to_string(), letter.len_utf8())
        }
    };
    units.extend(text.encode_utf16());
    &sql[length..]
}
