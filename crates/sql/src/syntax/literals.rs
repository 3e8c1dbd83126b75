//! Values that are written out: `1.5`, `'text'`, `DATE '2026-01-31'`, `INTERVAL 3 DAYS`.

use deltatap_core::{Error, Result};

use super::{Syntax, data_types::interval_units, lexer::Kind, tokens::Tokens, unreadable};
use crate::{
    datum::{self, Datum, boolean_literal, text_literal},
    decimal::{MAX_PRECISION, Wide},
    expr::Expr,
    time::{intervals, text as time_text},
    types::Type,
};

/// `None` if no literal comes next.
pub(super) fn literal(tokens: &mut Tokens) -> Result<Option<Syntax>> {
    let is_datetime = ["DATE", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ"].iter().any(|name| tokens.is_at(name));
    let next = tokens.peek(0).kind;
    let literal = match next {
        Kind::Text => return Ok(Some(text(tokens))),
        Kind::Hex => binary(&tokens.advance().value)?,
        _ if is_at_number(tokens, 0) => number(&signed_number(tokens))?,
        _ if is_datetime && tokens.peek(1).kind == Kind::Text => datetime(&tokens.keyword(), &tokens.advance().value)?,
        _ if tokens.is_at("INTERVAL") && is_at_amount(tokens, 1) => interval(tokens)?,
        _ if tokens.eat("NULL") => Expr::null(&Type::Null),
        _ if tokens.is_at("TRUE") || tokens.is_at("FALSE") => {
            boolean_literal(tokens.advance().value.eq_ignore_ascii_case("true"))
        }
        _ => return Ok(None),
    };
    Ok(Some(Syntax::Literal(literal)))
}

/// Texts that follow each other are one text.
fn text(tokens: &mut Tokens) -> Syntax {
    let mut first = tokens.advance();
    while tokens.peek(0).kind == Kind::Text {
        first.value += &tokens.advance().value;
    }
    if first.quote == '"' { Syntax::DoubleQuoted(first.value) } else { Syntax::Literal(text_literal(&first.value)) }
}

fn binary(digits: &str) -> Result<Expr> {
    let padded = if digits.len() % 2 == 1 { format!("0{digits}") } else { digits.to_owned() };
    let bytes = hex::decode(padded).map_err(|_| unreadable(format!("X'{digits}' is not hexadecimal")))?;
    Ok(datum::literal(Type::Binary, Datum::Binary(bytes.into())))
}

fn is_at_number(tokens: &Tokens, ahead: usize) -> bool {
    tokens.peek(ahead + usize::from(tokens.is_ahead(ahead, "-"))).kind == Kind::Number
}

fn signed_number(tokens: &mut Tokens) -> String {
    if tokens.eat("-") { format!("-{}", tokens.join_next().advance().value) } else { tokens.advance().value }
}

fn number(written: &str) -> Result<Expr> {
    let digits = written.trim_end_matches(char::is_alphabetic);
    let whole = |ty: Type| {
        let number = crate::outcome::fit(digits.parse::<i64>().ok()?, ty.bits()).ok()?;
        Some(datum::literal(ty, Datum::Integer(number)))
    };
    let floating =
        |ty: Type, number: Option<f64>| Some(datum::literal(ty, Datum::Double(number.filter(|it| it.is_finite())?)));
    let literal = match written[digits.len()..].to_uppercase().as_str() {
        "Y" => whole(Type::Byte),
        "S" => whole(Type::Short),
        "L" => whole(Type::Long),
        "F" => floating(Type::Float, digits.parse::<f32>().ok().map(f64::from)),
        "BD" => decimal(digits),
        "" if !digits.contains(['e', 'E']) => {
            whole(Type::Int).or_else(|| whole(Type::Long)).or_else(|| decimal(digits))
        }
        _ => floating(Type::Double, digits.parse().ok()),
    };
    literal.ok_or_else(|| unreadable(format!("the number {written} is out of range")))
}

/// Its type has just the digits that are written.
fn decimal(digits: &str) -> Option<Expr> {
    let number = Wide::parse(digits)?;
    let written = number.digits.wrapping_abs().to_string().len() as i64;
    let precision =
        u8::try_from((written - number.scale.min(0)).max(number.scale)).ok().filter(|it| *it <= MAX_PRECISION)?;
    let ty = Type::Decimal(precision, number.scale.max(0) as u8);
    let value = number.to(&ty).ok()?;
    Some(datum::literal(ty, Datum::Decimal(value)))
}

fn datetime(keyword: &str, text: &str) -> Result<Expr> {
    let (ty, value) = match keyword {
        "DATE" => (Type::Date, time_text::parse_date(text)),
        // A zone makes even a `TIMESTAMP_NTZ` invalid here, where a cast would ignore it.
        "TIMESTAMP_NTZ" => (Type::TimestampNtz, time_text::parse_local(text).filter(|_| !time_text::has_zone(text))),
        _ => (Type::Timestamp, time_text::parse_timestamp(text)),
    };
    let value = value.or((text == "epoch").then_some(0)).ok_or_else(|| {
        Error::config(format!("'{text}' is not a fixed {keyword}"))
            .help("write it as '2026-01-31' or '2026-01-31 12:30:00'")
    })?;
    Ok(datum::literal(ty, Datum::Integer(value)))
}

/// Whether a number or text comes, perhaps with a sign. A signed number must have a unit after it, or else this is a
/// column named `interval` in a sum.
fn is_at_amount(tokens: &Tokens, ahead: usize) -> bool {
    let has_sign = tokens.is_ahead(ahead, "-") || tokens.is_ahead(ahead, "+");
    let amount = ahead + usize::from(has_sign);
    let has_unit = intervals::is_unit(&tokens.peek(amount + 1).value);
    matches!(tokens.peek(amount).kind, Kind::Number | Kind::Text) && (has_unit || ahead == 1 && !has_sign)
}

fn interval(tokens: &mut Tokens) -> Result<Expr> {
    tokens.keyword();
    let start = tokens.mark();
    let parsed = if tokens.is_ahead(2, "TO") || tokens.is_ahead(3, "TO") {
        tokens.eat("+");
        let is_negative = tokens.eat("-");
        let text = tokens.advance().value;
        let ty = interval_units(tokens)?.ok_or_else(|| tokens.unexpected("a unit"))?;
        intervals::parse_fields(&text, &ty).map(|amount| (ty, if is_negative { -amount } else { amount }))
    } else {
        let mut amounts = String::new();
        while is_at_amount(tokens, 0) || amounts.is_empty() {
            let sign = if tokens.is_at("-") || tokens.is_at("+") { tokens.advance().value } else { String::new() };
            let amount = if sign.is_empty() { tokens.advance() } else { tokens.join_next().advance() }.value;
            let unit = if intervals::is_unit(&tokens.peek(0).value) { tokens.keyword() } else { String::new() };
            amounts += &format!(" {sign}{amount} {unit}").replace("--", "");
        }
        intervals::parse_amounts(&amounts)
    };
    let (ty, amount) = parsed.ok_or_else(|| {
        Error::config(format!("INTERVAL {} is not an interval", tokens.text_since(start)))
            .help("write it as INTERVAL 3 DAYS 2 HOURS, and add years and months as an interval of their own")
    })?;
    Ok(datum::literal(ty, Datum::Integer(amount)))
}
