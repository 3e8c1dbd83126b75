//! Makes arithmetic fail on overflow and on division by zero, as Spark's does. DataFusion's would wrap around, or give
//! infinity.
//!
//! Since an expression can then fail, `AND` and `OR` must not compute it for rows that do not need it.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Datum},
    compute::kernels::numeric,
    datatypes::{DataType, Float64Type},
    error::ArrowError,
};
use datafusion_common::{
    DFSchema, Result, ScalarValue,
    tree_node::{Transformed, TransformedResult, TreeNode},
};
use datafusion_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, binary_expr, create_udf, lit,
};

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

/// Replaces each operator that could wrap or divide by zero. `expr` must have had its types coerced.
pub(super) fn make_checked(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| {
        let data_type = expr.get_type(schema)?;
        let (left, op, right) = match &expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => ((**left).clone(), *op, (**right).clone()),
            Expr::Negative(inner) if data_type.is_integer() => {
                (lit(ScalarValue::new_zero(&data_type)?), Operator::Minus, (**inner).clone())
            }
            _ => return Ok(Transformed::no(expr)),
        };
        let kernel: Kernel = match op {
            Operator::Plus if data_type.is_integer() => numeric::add,
            Operator::Minus if data_type.is_integer() => numeric::sub,
            Operator::Multiply if data_type.is_integer() => numeric::mul,
            Operator::Divide if data_type == DataType::Float64 => |a, b| by_nonzero(a, b, |a, b| a / b),
            Operator::Modulo if data_type == DataType::Float64 => |a, b| by_nonzero(a, b, |a, b| a % b),
            _ => return Ok(Transformed::no(expr)),
        };
        let evaluate = move |arguments: &[ColumnarValue]| {
            let sides = ColumnarValue::values_to_arrays(arguments)?;
            Ok(ColumnarValue::Array(kernel(&sides[0], &sides[1])?))
        };
        let inputs = vec![left.get_type(schema)?, right.get_type(schema)?];
        let function = create_udf(&op.to_string(), inputs, data_type, Volatility::Immutable, Arc::new(evaluate));
        Ok(Transformed::yes(function.call(vec![left, right])))
    })
    .data()
}

fn by_nonzero(dividend: &dyn Datum, divisor: &dyn Datum, op: impl Fn(f64, f64) -> f64) -> Result<ArrayRef, ArrowError> {
    let [dividend, divisor] = [dividend, divisor].map(|side| side.get().0.as_primitive::<Float64Type>());
    let divide = |a: f64, b: f64| if b == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(op(a, b)) };
    Ok(Arc::new(arrow::compute::try_binary::<_, _, _, Float64Type>(dividend, divisor, divide)?))
}

/// Whether `expr` has arithmetic, a function or a cast, any of which might fail on some row.
pub(super) fn may_fail(expr: &Expr) -> bool {
    let fails = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        other => matches!(other, Expr::ScalarFunction(_) | Expr::Cast(_)),
    };
    expr.exists(|part| Ok(fails(part))).unwrap_or(true)
}

/// Keeps `b = 0 OR a / b > 1` from failing, by computing a right side only for the rows that need it.
///
/// `x OR y` becomes the guard `CASE x WHEN true THEN true WHEN false THEN y ELSE NULL OR y END`, and `AND` likewise.
pub(super) fn short_circuit(expr: Expr) -> Result<Expr> {
    expr.transform_up(|expr| match &expr {
        // The left side must appear only once. It may be a guard too, so a long chain would double at each step.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) if may_fail(right) => {
            let decisive = lit(*op == Operator::Or);
            let right = (**right).clone();
            let unknown = binary_expr(lit(ScalarValue::Boolean(None)), *op, right.clone());
            let neutral = lit(*op == Operator::And);
            let mut guarded = datafusion_expr::case((**left).clone());
            Ok(Transformed::yes(guarded.when(decisive.clone(), decisive).when(neutral, right).otherwise(unknown)?))
        }
        _ => Ok(Transformed::no(expr)),
    })
    .data()
}
