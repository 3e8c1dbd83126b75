//! Makes `address.city` null when `address` is null.
//!
//! Arrow stores a struct's fields apart from its nulls, and DataFusion gives whatever value is stored for the field.

use std::sync::Arc;

use arrow::{array::ArrayRef, error::ArrowError};
use datafusion_common::{
    DFSchema, Result,
    tree_node::{Transformed, TransformedResult, TreeNode},
};
use datafusion_expr::{ColumnarValue, Expr, ExprSchemable, Volatility, create_udf};
use deltatap_core::nested::map_children;

/// Rewrites each access to a field of a struct that the SQL computes. In a table's own columns, the source has already
/// made such fields null.
pub(super) fn null_with_their_struct(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| match expr {
        Expr::ScalarFunction(mut call) if call.name() == "get_field" && call.args[0].try_as_col().is_none() => {
            let data_type = call.args[0].get_type(schema)?;
            let evaluate = |arguments: &[ColumnarValue]| {
                Ok(ColumnarValue::Array(pass_nulls_down(&ColumnarValue::values_to_arrays(arguments)?[0])?))
            };
            let inputs = vec![data_type.clone()];
            let function = create_udf("pass_nulls_down", inputs, data_type, Volatility::Immutable, Arc::new(evaluate));
            call.args[0] = function.call(vec![call.args[0].clone()]);
            Ok(Transformed::yes(Expr::ScalarFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

fn pass_nulls_down(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    map_children(array, &mut pass_nulls_down)
}
