//! Spark's functions that DataFusion lacks or defines differently.
//!
//! Each call of one is rewritten, before planning, into SQL that DataFusion does have.

use datafusion_sql::sqlparser::{
    ast::{
        BinaryOperator, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
        ValueWithSpan,
    },
    parser::Parser,
};
use deltatap_core::{Error, Result};

use super::{dialect::SparkDialect, names::rewrite_all, spark_text};

/// A function's name, its number of arguments, and the SQL that replaces a call. `?1` is the first argument.
const DEFINITIONS: &[(&str, usize, &str)] = &[
    ("if", 3, "CASE WHEN ?1 THEN ?2 ELSE ?3 END"),
    ("isnull", 1, "?1 IS NULL"),
    ("isnotnull", 1, "?1 IS NOT NULL"),
    ("log", 1, "ln(?1)"),
    ("size", 1, "CAST(cardinality(?1) AS INT)"),
    ("startswith", 2, "starts_with(?1, ?2)"),
    ("endswith", 2, "ends_with(?1, ?2)"),
    ("left", 2, "substring(?1, 1, ?2)"),
    ("right", 2, "reverse(substring(reverse(CAST(?1 AS STRING)), 1, ?2))"),
    ("space", 1, "repeat(' ', ?1)"),
    ("ltrim", 2, "TRIM(LEADING ?1 FROM ?2)"),
    ("rtrim", 2, "TRIM(TRAILING ?1 FROM ?2)"),
    ("array_remove", 2, "array_remove_all(?1, ?2)"),
    ("regexp_replace", 3, "regexp_replace(?1, ?2, ?3, 'g')"),
    ("date", 1, "CAST(?1 AS DATE)"),
    ("to_date", 1, "CAST(?1 AS DATE)"),
    ("to_timestamp", 1, "CAST(?1 AS TIMESTAMP)"),
    ("year", 1, "date_part('year', ?1)"),
    ("quarter", 1, "date_part('quarter', ?1)"),
    ("month", 1, "date_part('month', ?1)"),
    ("day", 1, "date_part('day', ?1)"),
    ("dayofmonth", 1, "date_part('day', ?1)"),
    ("dayofweek", 1, "date_part('isodow', ?1) % 7 + 1"),
    ("hour", 1, "date_part('hour', ?1)"),
    ("minute", 1, "date_part('minute', ?1)"),
    ("second", 1, "date_part('second', ?1)"),
    ("timestamp_seconds", 1, "CAST(?1 AS TIMESTAMP)"),
    ("timestamp_millis", 1, r#"arrow_cast(CAST(?1 AS BIGINT) * 1000, 'Timestamp(Microsecond, Some("UTC"))')"#),
    ("timestamp_micros", 1, r#"arrow_cast(CAST(?1 AS BIGINT), 'Timestamp(Microsecond, Some("UTC"))')"#),
    ("unix_seconds", 1, "CAST(?1 AS BIGINT)"),
    ("unix_timestamp", 1, "CAST(CAST(?1 AS TIMESTAMP) AS BIGINT)"),
    ("unix_millis", 1, "CAST(floor(unix_micros(?1) / 1000.0) AS BIGINT)"),
    ("unix_micros", 1, "arrow_cast(CAST(?1 AS TIMESTAMP), 'Int64')"),
];

/// Functions for which the closest one in DataFusion would silently give another result, each with its remedy.
const REFUSED: &[(&str, &str)] = &[
    ("date_format", "use `to_char(value, '%Y-%m-%d')`, with strftime's patterns"),
    ("from_unixtime", "use `timestamp_seconds(value)`"),
    ("sequence", "use `generate_series(first, last, step)`, which counts down only with a negative step"),
    ("element_at", "use `map['key']` or `array[0]`"),
];

pub(super) fn translate(expr: &mut Expr) -> Result<()> {
    rewrite_all(expr, |part| {
        if let Some(translated) = translation(part)? {
            *part = translated;
        }
        Ok(())
    })
}

fn translation(expr: &Expr) -> Result<Option<Expr>> {
    let translated = match expr {
        Expr::Function(function) => {
            let name = function.name.to_string().to_lowercase();
            return call(&name, &plain_arguments(&function.args));
        }
        // Written as two comparisons, so that each bound is converted to the type of the value.
        Expr::Between { expr, negated, low, high } => {
            negate(*negated, fill("?1 >= ?2 AND ?1 <= ?3", &[expr, low, high]))
        }
        Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            let all = Expr::value(Value::Number(i32::MAX.to_string(), false));
            let template = "spark_substring(CAST(?1 AS STRING), CAST(?2 AS BIGINT), CAST(?3 AS BIGINT))";
            fill(template, &[expr, from, substring_for.as_deref().unwrap_or(&all)])
        }
        Expr::Extract { field: DateTimeField::Dow | DateTimeField::DayOfWeek, expr, .. } => {
            fill("dayofweek(?1)", &[expr])
        }
        Expr::RLike { negated, expr, pattern, .. } => negate(*negated, fill("regexp_like(?1, ?2)", &[expr, pattern])),
        Expr::UnaryOp { op: UnaryOperator::BangNot, expr } => negate(true, (**expr).clone()),
        _ => return Ok(None),
    };
    Ok(Some(translated))
}

fn call(name: &str, arguments: &[&Expr]) -> Result<Option<Expr>> {
    if let Some((_, remedy)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
        return Err(Error::config(format!("the function `{name}` is not supported")).help(*remedy));
    }
    if name == "concat" {
        // Spark's `concat` is null if any part is null, as `||` is. DataFusion's skips nulls.
        let join = |left, right| Expr::BinaryOp {
            left: Box::new(left),
            op: BinaryOperator::StringConcat,
            right: Box::new(right),
        };
        return Ok(arguments.iter().map(|part| fill("CAST(?1 AS STRING)", &[part])).reduce(join));
    }
    let text = |index: usize| match arguments.get(index) {
        Some(Expr::Value(literal)) => literal.value.clone().into_string(),
        _ => None,
    };
    Ok(match (name, arguments) {
        ("to_char" | "to_date" | "to_timestamp", _) if text(1).is_some_and(|pattern| !pattern.contains('%')) => {
            return Err(Error::config(format!("`{name}` does not take Spark's patterns"))
                .help("write the pattern as for strftime: '%Y-%m-%d %H:%M:%S'"));
        }
        ("date_part" | "datepart", [_, value]) if text(0).is_some_and(|part| part.eq_ignore_ascii_case("dow")) => {
            defined("dayofweek", &[value])
        }
        ("regexp_replace", [value, pattern, _]) if let Some(replacement) = text(2) => {
            let replacement = Expr::value(Value::SingleQuotedString(spark_text::brace_groups(&replacement)));
            defined(name, &[value, pattern, &replacement])
        }
        _ => defined(name, arguments),
    })
}

/// The replacement for a call, if [`DEFINITIONS`] has one.
fn defined(name: &str, arguments: &[&Expr]) -> Option<Expr> {
    let definition = DEFINITIONS.iter().find(|(known, count, _)| *known == name && *count == arguments.len());
    definition.map(|(_, _, template)| fill(template, arguments))
}

/// A call's arguments. Empty unless each is an expression with no name, so `count(*)` has none.
pub(super) fn plain_arguments(arguments: &FunctionArguments) -> Vec<&Expr> {
    let FunctionArguments::List(list) = arguments else { return Vec::new() };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect::<Option<_>>().unwrap_or_default()
}

/// Parses `template`, translates the Spark functions in it, and puts `arguments` in place of `?1`, `?2` and so on.
pub(super) fn fill(template: &str, arguments: &[&Expr]) -> Expr {
    let dialect = SparkDialect::for_text(template);
    let parsed = Parser::new(&dialect).try_with_sql(template).and_then(|mut parser| parser.parse_expr());
    let mut filled = parsed.expect("the definitions are valid SQL");
    let substitute = |part: &mut Expr| {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = part {
            let number: usize = name[1..].parse().expect("placeholders are numbered");
            *part = arguments[number - 1].clone();
        }
        Ok(())
    };
    translate(&mut filled)
        .and_then(|()| rewrite_all(&mut filled, substitute))
        .expect("definitions use no refused name");
    filled
}

fn negate(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}
