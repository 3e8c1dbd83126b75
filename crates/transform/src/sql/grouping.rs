//! Parses `group_by` and `aggregate`.

use datafusion_sql::sqlparser::{
    ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, SelectItem, Value},
    parser::Parser,
};
use deltatap_core::{Aggregate, Error, Result};

use super::Query;

impl Query {
    /// The query that gives the columns of `group_by` and then each aggregate's argument, under the aggregate's name.
    pub fn grouping(group_by: &[String], aggregate: &[String]) -> Result<(Self, Vec<Aggregate>)> {
        let mut query = Self::default();
        query.groups = true;
        let mut read = |setting: &str, texts: &[String]| {
            let mut items = Vec::new();
            for sql in texts {
                query.words.push(if items.is_empty() { setting } else { "," }.into());
                let read = query.read(sql, |parser| parser.parse_comma_separated(Parser::parse_select_item));
                items.extend(read.map_err(|error| error.at(setting))?);
            }
            Result::<_>::Ok(items)
        };
        let (groups, calls) = (read("group_by", group_by)?, read("aggregate", aggregate)?);
        let split = calls.iter().map(|call| split(call).ok_or_else(|| unknown(call)));
        let (aggregates, arguments): (_, Vec<_>) = split.collect::<Result<_>>()?;
        query.select = [groups, arguments].concat();
        Ok((query, aggregates))
    }
}

fn split(item: &SelectItem) -> Option<(Aggregate, SelectItem)> {
    let (call, alias) = match item {
        SelectItem::UnnamedExpr(Expr::Function(call)) => (call, None),
        SelectItem::ExprWithAlias { expr: Expr::Function(call), alias } => (call, Some(alias.clone())),
        _ => return None,
    };
    let aggregate = Aggregate::named(&call.name.to_string())?;
    let FunctionArguments::List(list) = &call.args else { return None };
    let [FunctionArg::Unnamed(argument)] = &list.args[..] else { return None };
    // Anything more, such as DISTINCT, FILTER or OVER, would be ignored.
    if call.to_string() != format!("{}({argument})", call.name) {
        return None;
    }
    let expr = match argument {
        FunctionArgExpr::Expr(expr) => expr.clone(),
        FunctionArgExpr::Wildcard if aggregate == Aggregate::Count => Expr::value(Value::Boolean(true)),
        _ => return None,
    };
    let alias = alias.unwrap_or_else(|| match &expr {
        Expr::Identifier(column) => Ident::new(format!("{}_{}", aggregate.name(), column.value)),
        _ => Ident::new(aggregate.name()),
    });
    Some((aggregate, SelectItem::ExprWithAlias { expr, alias }))
}

fn unknown(item: &SelectItem) -> Error {
    Error::config(format!("`{item}` is not an aggregate that a rollup can keep"))
        .help("write `count(*)`, or `count`, `sum`, `avg`, `min` or `max` of one expression; do the rest in a view")
        .at("aggregate")
}
