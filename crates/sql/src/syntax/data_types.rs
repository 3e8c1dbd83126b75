//! The names of types, as in `CAST(x AS ARRAY<INT>)` and in the schema of `from_json`.

use deltatap_core::{Error, Result};

use super::{lexer::Kind, parse, tokens::Tokens};
use crate::{
    decimal::MAX_PRECISION,
    types::{Type, Unit},
};

/// One type, or the fields of a struct without `STRUCT<>` around them: `id INT, name STRING`.
pub(crate) fn parse_schema(text: &str) -> Result<Type> {
    let as_fields = |_| parse(text, |tokens| Ok(Type::Struct(tokens.list(field)?.into())));
    parse(text, data_type).or_else(as_fields).map(|(ty, _)| ty)
}

pub(super) fn data_type(tokens: &mut Tokens) -> Result<Type> {
    if tokens.peek(0).kind != Kind::Word {
        return Err(tokens.unexpected("a type"));
    }
    Ok(match tokens.keyword().as_str() {
        "VOID" => Type::Null,
        "BOOLEAN" | "BOOL" => Type::Boolean,
        "TINYINT" | "BYTE" => Type::Byte,
        "SMALLINT" | "SHORT" => Type::Short,
        "INT" | "INTEGER" => Type::Int,
        "BIGINT" | "LONG" => Type::Long,
        "FLOAT" | "REAL" => Type::Float,
        "DOUBLE" => Type::Double,
        "DECIMAL" | "DEC" | "NUMERIC" => decimal(&sizes(tokens)?)?,
        "STRING" | "TEXT" => Type::String,
        // A cast to these neither cuts nor pads.
        "VARCHAR" | "CHAR" | "CHARACTER" => sizes(tokens).map(|_| Type::String)?,
        "BINARY" => Type::Binary,
        "DATE" => Type::Date,
        "TIMESTAMP" if tokens.eat("WITHOUT TIME ZONE") => Type::TimestampNtz,
        "TIMESTAMP" | "TIMESTAMP_LTZ" => Type::Timestamp,
        "TIMESTAMP_NTZ" => Type::TimestampNtz,
        "VARIANT" => Type::Variant,
        "INTERVAL" => interval_units(tokens)?.ok_or_else(|| tokens.unexpected("the interval's units"))?,
        "ARRAY" => in_angles(tokens, |tokens| data_type(tokens).map(Type::array))?,
        "MAP" => in_angles(tokens, |tokens| {
            let key = data_type(tokens)?;
            tokens.expect(",")?;
            Ok(Type::map(key, data_type(tokens)?))
        })?,
        "STRUCT" => in_angles(tokens, |tokens| Ok(Type::Struct(tokens.list(field)?.into())))?,
        unknown => {
            return Err(Error::config(format!("there is no type {unknown}"))
                .help("use one of Spark's, such as STRING, INT, BIGINT, DOUBLE, DECIMAL(12,2), DATE or TIMESTAMP"));
        }
    })
}

fn in_angles(tokens: &mut Tokens, inside: fn(&mut Tokens) -> Result<Type>) -> Result<Type> {
    tokens.join_next().expect("<")?;
    let ty = tokens.join_next().nested(inside)?;
    tokens.close_angle().map(|()| ty)
}

fn field(tokens: &mut Tokens) -> Result<(String, Type)> {
    let name = tokens.name()?;
    tokens.eat(":");
    let ty = data_type(tokens)?;
    tokens.eat("NOT NULL");
    Ok((name, ty))
}

/// The numbers in `DECIMAL(12,2)`, if there are any.
fn sizes(tokens: &mut Tokens) -> Result<Vec<u32>> {
    if !tokens.is_at("(") {
        return Ok(Vec::new());
    }
    tokens.join_next().advance();
    let sizes = tokens.list(|tokens| {
        let size = tokens.peek(0).value.parse().map_err(|_| tokens.unexpected("a number"))?;
        tokens.join_next().advance();
        Ok(size)
    })?;
    tokens.expect(")").map(|()| sizes)
}

fn decimal(sizes: &[u32]) -> Result<Type> {
    let precision = sizes.first().copied().unwrap_or(10);
    let scale = sizes.get(1).copied().unwrap_or(0);
    if sizes.len() > 2 || !(1..=MAX_PRECISION.into()).contains(&precision) || scale > precision {
        return Err(Error::config("a decimal has 1 to 38 digits, and no more than that after the point")
            .help("write it as DECIMAL(12,2)"));
    }
    Ok(Type::Decimal(precision as u8, scale as u8))
}

/// `DAY` or `DAY TO SECOND`. `None` if no unit comes next.
pub(super) fn interval_units(tokens: &mut Tokens) -> Result<Option<Type>> {
    let unit = |tokens: &mut Tokens| Unit::ALL.into_iter().find(|unit| tokens.eat(unit.name()));
    let Some(first) = unit(tokens) else { return Ok(None) };
    let last = if tokens.eat("TO") { unit(tokens) } else { Some(first) };
    let ty = last.and_then(|last| Type::interval(first, last));
    ty.map(Some).ok_or_else(|| tokens.unexpected("units such as YEAR TO MONTH or DAY TO SECOND"))
}
