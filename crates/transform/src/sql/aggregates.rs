//! Takes apart the items of a rollup's `aggregate`.
//!
//! The SQL stage computes only each aggregate's argument, row by row. The rollup stage does the adding up.

use datafusion_sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, SelectItem, Value};
use deltatap_core::{Aggregate, Error, Result};

/// Splits `sum(price * count) AS total` into `Sum` and `price * count AS total`.
///
/// Without `AS`, `sum(price)` is named `sum_price`, and the sum of any other expression is named `sum`.
pub(super) fn split(item: &SelectItem) -> Result<(Aggregate, SelectItem)> {
    try_split(item).ok_or_else(|| unknown(item))
}

fn try_split(item: &SelectItem) -> Option<(Aggregate, SelectItem)> {
    let (call, alias) = match item {
        SelectItem::UnnamedExpr(Expr::Function(call)) => (call, None),
        SelectItem::ExprWithAlias { expr: Expr::Function(call), alias } => (call, Some(alias.clone())),
        _ => return None,
    };
    let aggregate = Aggregate::named(&call.name.to_string())?;
    let FunctionArguments::List(list) = &call.args else { return None };
    let [FunctionArg::Unnamed(argument)] = &list.args[..] else { return None };
    // A call with anything more, such as DISTINCT, FILTER or OVER, is refused. That part would be silently ignored.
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
