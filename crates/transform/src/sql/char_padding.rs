//! Compares `CHAR` columns as Spark does.
//!
//! A `CHAR(4)` that was given `NL` reads as `NL` and two spaces. So that `code = 'NL'` still holds, both sides of a
//! comparison are padded to one length. Spark does that only where the column itself meets a constant or another
//! `CHAR` column: not for `upper(code)`, a struct's field, a `STRING` column, `LIKE` or `BETWEEN`.

use arrow::datatypes::Schema;
use datafusion_common::{
    DFSchema, ExprSchema, Result, ScalarValue,
    tree_node::{Transformed, TransformedResult, TreeNode},
};
use datafusion_expr::{BinaryExpr, Case, Expr, Operator, binary_expr, lit};
use datafusion_sql::sqlparser::ast;
use deltatap_core::column::char_length;

use super::{names::rewrite_all, spark_functions::fill};

/// Reduces an expression that has no columns to a constant.
type Fold<'a> = &'a dyn Fn(&Expr) -> Result<Expr>;

enum Operand {
    Column { length: usize },
    Constant(Option<String>),
}

/// Casts the `CHAR` columns in a `BETWEEN` to `STRING`. Otherwise they would be padded once it has become two
/// comparisons.
pub(super) fn exempt_between(sql: &mut ast::Expr, schema: &Schema) -> deltatap_core::Result<()> {
    let is_char = |name: &str| schema.field_with_name(name).is_ok_and(|field| char_length(field).is_some());
    rewrite_all(sql, |part| {
        if let ast::Expr::Between { expr, low, high, .. } = part {
            for operand in [expr, low, high] {
                if matches!(&**operand, ast::Expr::Identifier(name) if is_char(&name.value)) {
                    **operand = fill("CAST(?1 AS STRING)", &[operand]);
                }
            }
        }
        Ok(())
    })
}

pub(super) fn pad_comparisons(expr: Expr, schema: &DFSchema, fold: Fold<'_>) -> Result<Expr> {
    expr.transform_up(|mut expr| {
        let operands: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if compares(*op) => vec![left, right],
            Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
            Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => {
                let values = when_then_expr.iter_mut().map(|(when, _)| &mut **when);
                [&mut **subject].into_iter().chain(values).collect()
            }
            _ => Vec::new(),
        };
        pad_alike(operands, schema, fold)?;
        Ok(Transformed::yes(expr))
    })
    .data()
}

fn compares(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Pads `operands` to one length. It does so only if one is a `CHAR` column, and each of the others is a `CHAR` column
/// or constant text.
fn pad_alike(operands: Vec<&mut Expr>, schema: &DFSchema, fold: Fold<'_>) -> Result<()> {
    let declared_length = |operand: &Expr| char_length(schema.field_from_column(operand.try_as_col()?).ok()?);
    if !operands.iter().any(|operand| declared_length(operand).is_some()) {
        return Ok(());
    }
    let mut kinds = Vec::new();
    for operand in &operands {
        kinds.push(match declared_length(operand) {
            Some(length) => Operand::Column { length },
            None if operand.any_column_refs() => return Ok(()),
            None => match fold(operand)?.as_literal().and_then(ScalarValue::try_as_str) {
                Some(text) => Operand::Constant(text.map(str::to_owned)),
                None => return Ok(()),
            },
        });
    }
    let longest = kinds.iter().map(Operand::length).max().unwrap_or_default();
    for (operand, kind) in operands.into_iter().zip(kinds) {
        let spaces = " ".repeat(longest - kind.length());
        match kind {
            Operand::Constant(text) => *operand = lit(ScalarValue::Utf8(text.map(|text| text + &spaces))),
            // A column that stays bare can still be used to skip files.
            Operand::Column { .. } if spaces.is_empty() => {}
            Operand::Column { .. } => *operand = binary_expr(operand.clone(), Operator::StringConcat, lit(spaces)),
        }
    }
    Ok(())
}

impl Operand {
    fn length(&self) -> usize {
        match self {
            Self::Column { length } => *length,
            Self::Constant(text) => text.as_ref().map_or(0, |text| text.chars().count()),
        }
    }
}
