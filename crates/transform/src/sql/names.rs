//! Finds the columns that SQL names.
//!
//! Spark ignores letter case and DataFusion does not. So each name is rewritten as the schema spells it: `sitename`
//! becomes `siteName`.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Schema};
use datafusion_sql::sqlparser::ast::{Expr, Ident, Value, ValueWithSpan, visit_expressions_mut};
use deltatap_core::{Error, Result, column::check_readable, find_column};

/// Applies `rewrite` to every part of `expr`, innermost first.
pub(super) fn rewrite_all(expr: &mut Expr, mut rewrite: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    let flow = visit_expressions_mut(expr, |part| rewrite(part).map_or_else(ControlFlow::Break, ControlFlow::Continue));
    flow.break_value().map_or(Ok(()), Err)
}

pub(super) fn resolve(expr: &mut Expr, schema: &Schema) -> Result<()> {
    rewrite_all(expr, |part| match part {
        Expr::Identifier(name) => resolve_path(std::slice::from_mut(name), schema),
        Expr::CompoundIdentifier(path) => resolve_path(path, schema),
        Expr::Value(ValueWithSpan { value: Value::DoubleQuotedString(text), .. })
            if schema.column_with_name(text).is_some() =>
        {
            Err(Error::config(format!("\"{text}\" is text in Spark, but is also the name of a column"))
                .help(format!("write `{text}` in backticks for the column, or '{text}' for the text")))
        }
        _ => Ok(()),
    })
}

fn resolve_path(path: &mut [Ident], schema: &Schema) -> Result<()> {
    let Some((name, rest)) = path.split_first_mut() else { return Ok(()) };
    let field = schema.field(find_column(schema, &name.value)?);
    check_readable(field)?;
    *name = Ident::with_quote('`', field.name());
    match field.data_type() {
        DataType::Struct(fields) => resolve_path(rest, &Schema::new(fields.clone())),
        _ => Ok(()),
    }
}
