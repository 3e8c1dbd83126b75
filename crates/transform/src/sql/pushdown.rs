//! Finds the part of a filter that a source can use to skip files.
//!
//! For example, `day > 5 AND upper(city) = 'OSLO'` gives `day > 5`.
//!
//! Invariant: the predicate is true for every row that passes the filter, so no wanted row is skipped.

use datafusion_common::ScalarValue;
use datafusion_expr::{BinaryExpr, Expr, Operator, expr::InList};
use deltatap_core::{Comparison, Literal, Predicate};

/// A longer `IN` list costs more to send and test than it saves.
const MAX_LIST: usize = 100;

/// A predicate that holds for every row that passes all `filters`, and perhaps for others.
pub(super) fn implied_by(filters: &[Expr]) -> Option<Predicate> {
    let mut all: Vec<_> = filters.iter().filter_map(implied).collect();
    if all.len() > 1 { Some(Predicate::And(all)) } else { all.pop() }
}

fn implied(filter: &Expr) -> Option<Predicate> {
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => match (implied(left), implied(right)) {
            (Some(left), Some(right)) => Some(Predicate::And(vec![left, right])),
            (left, right) => left.or(right),
        },
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(Predicate::Or(vec![implied(left)?, implied(right)?]))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            compare(left, *op, right).or_else(|| compare(right, op.swap()?, left))
        }
        Expr::InList(InList { expr, list, negated: false }) if (2..=MAX_LIST).contains(&list.len()) => {
            list.iter().map(|value| compare(expr, Operator::Eq, value)).collect::<Option<_>>().map(Predicate::Or)
        }
        Expr::IsNull(inner) => Some(Predicate::IsNull(name(inner)?)),
        Expr::IsNotNull(inner) => Some(Predicate::IsNotNull(name(inner)?)),
        Expr::Column(_) => compare(filter, Operator::Eq, &datafusion_expr::lit(true)),
        Expr::Not(inner) => compare(inner, Operator::Eq, &datafusion_expr::lit(false)),
        _ => None,
    }
}

fn name(expr: &Expr) -> Option<String> {
    expr.try_as_col().map(|column| column.name.clone())
}

/// The types need no check. Coercion has either given `value` the column's type, or wrapped the column in a cast. In
/// the second case there is no bare column, and nothing is pushed down.
fn compare(column: &Expr, op: Operator, value: &Expr) -> Option<Predicate> {
    let comparison = match op {
        Operator::Eq => Comparison::Eq,
        Operator::NotEq => Comparison::NotEq,
        Operator::Lt => Comparison::Lt,
        Operator::LtEq => Comparison::LtEq,
        Operator::Gt => Comparison::Gt,
        Operator::GtEq => Comparison::GtEq,
        _ => return None,
    };
    let value = match value.as_literal()? {
        ScalarValue::Boolean(Some(flag)) => Literal::Bool(*flag),
        ScalarValue::Int8(Some(number)) => Literal::Int((*number).into()),
        ScalarValue::Int16(Some(number)) => Literal::Int((*number).into()),
        ScalarValue::Int32(Some(number)) => Literal::Int((*number).into()),
        ScalarValue::Int64(Some(number)) => Literal::Int(*number),
        ScalarValue::Float64(Some(number)) if number.is_finite() => Literal::Float(*number),
        ScalarValue::Decimal128(Some(unscaled), ..) => Literal::Decimal(*unscaled),
        ScalarValue::Utf8(Some(text)) => Literal::Text(text.clone()),
        ScalarValue::Date32(Some(days)) => Literal::Date(*days),
        ScalarValue::TimestampMicrosecond(Some(micros), _) => Literal::Timestamp(*micros),
        _ => return None,
    };
    Some(Predicate::Compare { column: name(column)?, comparison, value })
}
