//! Applies Spark's rules for types and casts where they differ from DataFusion's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion_common::{
    DFSchema, Result, ScalarValue,
    tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion, TreeNodeRewriter},
};
use datafusion_expr::{
    BinaryExpr, Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr, cast,
    expr::ScalarFunction,
    lit,
    planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr, TypePlanner},
    try_cast,
};
use datafusion_functions::math::expr_fn::floor;
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion_sql::sqlparser::ast;
use deltatap_core::change::UTC;

use super::spark_text;

const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Debug)]
pub(super) struct SparkTypes;

fn timestamp(zone: Option<&str>) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into))
}

impl TypePlanner for SparkTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type.to_string().to_lowercase().as_str() {
            "timestamp" | "timestamp_ltz" => timestamp(Some(UTC)),
            "timestamp_ntz" => timestamp(None),
            "short" => DataType::Int16,
            "byte" => DataType::Int8,
            "binary" => DataType::Binary,
            "decimal" => DataType::Decimal128(10, 0),
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

impl ExprPlanner for SparkTypes {
    /// Spark counts an array's elements from 0, and DataFusion from 1.
    fn plan_field_access(
        &self,
        mut raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let (GetFieldAccess::ListIndex { key }, DataType::List(_)) =
            (&mut raw.field_access, raw.expr.get_type(schema)?)
        {
            **key = (**key).clone() + lit(1i64);
        }
        Ok(PlannerResult::Original(raw))
    }
}

/// Gives each operation's operands the types that Spark would, innermost first, and then applies DataFusion's rules.
pub(super) fn assign(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut coercion = TypeCoercionRewriter::new(schema);
    expr.transform_up(|expr| {
        let mut operands = Vec::new();
        expr.apply_children(|operand| {
            operands.push(operand.get_type(schema)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let rewritten = match &expr {
            Expr::Cast(to) => spark_cast(&to.expr, &operands[0], to.field.data_type(), cast),
            Expr::TryCast(to) => spark_cast(&to.expr, &operands[0], to.field.data_type(), try_cast),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) => divide(left, right, &operands),
            Expr::BinaryExpr(binary) => date_arithmetic(binary, &operands),
            Expr::ScalarFunction(call) if matches!(call.name(), "floor" | "ceil") => match operands[..] {
                [ref whole] if whole.is_integer() => Some(cast(call.args[0].clone(), DataType::Int64)),
                [ref float] if float.is_floating() => Some(cast(expr.clone(), DataType::Int64)),
                _ => None,
            },
            Expr::ScalarFunction(call) if call.name() == "date_trunc" => truncate_without_zone(call, &operands),
            _ => None,
        };
        match rewritten {
            Some(rewritten) => rewritten.rewrite(&mut coercion),
            // Coerce this node alone. Its operands are done, and visiting them again takes seconds in a long chain.
            None => coercion.f_up(unify_operands(expr, &operands, schema)?),
        }
    })
    .data()
}

/// Converts the operands that DataFusion would convert in another way than Spark:
///
/// - A decimal beside a float becomes a float. DataFusion would make a decimal of the float, which may not fit.
/// - Text or a date beside a timestamp takes the timestamp's type. DataFusion would use nanoseconds, which cannot hold
///   every year.
/// - A timestamp in `||` becomes Spark's text for it.
fn unify_operands(expr: Expr, operands: &[DataType], schema: &DFSchema) -> Result<Expr> {
    let compares = match &expr {
        Expr::BinaryExpr(binary) => binary.op != Operator::StringConcat,
        other => matches!(other, Expr::InList(_)),
    };
    let joins = matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::StringConcat, .. }));
    let time = operands.iter().find(|operand| compares && matches!(operand, DataType::Timestamp(..)));
    let has_float = operands.iter().any(DataType::is_floating);
    expr.map_children(|operand| {
        Ok(match (operand.get_type(schema)?, time) {
            (DataType::Decimal128(..), _) if has_float => Transformed::yes(cast(operand, DataType::Float64)),
            (DataType::Utf8 | DataType::Date32, Some(time)) => Transformed::yes(cast(operand, time.clone())),
            (DataType::Timestamp(..), _) if joins => Transformed::yes(spark_text::of_timestamp(operand)),
            _ => Transformed::no(operand),
        })
    })
    .data()
}

/// Runs `date_trunc` on a UTC timestamp as if it had no zone, which gives the same result.
///
/// With a zone, DataFusion consults the calendar even to truncate to an hour or a day. That takes ten times as long.
fn truncate_without_zone(call: &ScalarFunction, operands: &[DataType]) -> Option<Expr> {
    let relabel = |time: Expr, zone| cast(cast(time, DataType::Int64), timestamp(zone));
    (operands.get(1)? == &timestamp(Some(UTC)))
        .then(|| relabel(call.func.call(vec![call.args[0].clone(), relabel(call.args[1].clone(), None)]), Some(UTC)))
}

/// A date minus a date is a number of days. A date that is moved by part of a day becomes a timestamp.
fn date_arithmetic(BinaryExpr { left, op, right }: &BinaryExpr, operands: &[DataType]) -> Option<Expr> {
    let as_type = |side: &Expr, data_type| cast(side.clone(), data_type);
    match (operands, op, right.as_literal()) {
        ([DataType::Date32, DataType::Date32], Operator::Minus, _) => {
            Some(as_type(left, DataType::Int32) - as_type(right, DataType::Int32))
        }
        ([DataType::Date32, _], _, Some(ScalarValue::IntervalMonthDayNano(Some(step)))) if step.nanoseconds != 0 => {
            Some(binary_expr(as_type(left, timestamp(Some(UTC))), *op, (**right).clone()))
        }
        _ => None,
    }
}

/// Spark's `/` never truncates: `7 / 2` is 3.5.
fn divide(left: &Expr, right: &Expr, operands: &[DataType]) -> Option<Expr> {
    let left = left.clone();
    let right = right.clone();
    match (digits(&left, &operands[0]), digits(&right, &operands[1])) {
        (Some(dividend), Some(divisor)) if operands.iter().any(DataType::is_decimal) => {
            Some(divide_decimals(left, dividend, right, divisor))
        }
        _ if operands.iter().all(DataType::is_numeric) => {
            Some(cast(left, DataType::Float64) / cast(right, DataType::Float64))
        }
        _ => None,
    }
}

/// The precision and scale of a decimal that can hold any value of `expr`. `None` unless it is an integer or a decimal.
fn digits(expr: &Expr, data_type: &DataType) -> Option<(i8, i8)> {
    Some(match (expr, data_type) {
        (Expr::Literal(ScalarValue::Int64(Some(number)), _), _) => (number.unsigned_abs().max(1).ilog10() as i8 + 1, 0),
        (_, DataType::Decimal128(precision, scale)) => (*precision as i8, *scale),
        (_, DataType::Int8 | DataType::Int16) => (5, 0),
        (_, DataType::Int32) => (10, 0),
        (_, DataType::Int64) => (20, 0),
        _ => return None,
    })
}

/// Divides to the precision and scale that Spark gives, and rounds.
///
/// Arrow keeps four more decimals than the dividend has, and truncates. So the dividend is widened until the quotient
/// has a digit to spare, and the last cast rounds that away.
fn divide_decimals(left: Expr, (p1, s1): (i8, i8), right: Expr, (p2, s2): (i8, i8)) -> Expr {
    let whole_digits = p1 - s1 + s2;
    let scale = (s1 + p2 + 1).min(38 - whole_digits).max(6);
    let precision = (whole_digits + scale).min(38) as u8;
    let wide = |side, scale| cast(side, DataType::Decimal256(76, scale));
    let quotient = binary_expr(wide(left, s1.max(scale - 3)), Operator::Divide, wide(right, s2));
    cast(quotient, DataType::Decimal128(precision, scale))
}

/// The casts of timestamps that differ in Spark. A number counts seconds there, where Arrow takes the timestamp's own
/// unit. The text has another form too.
fn spark_cast(value: &Expr, from: &DataType, to: &DataType, convert: fn(Expr, DataType) -> Expr) -> Option<Expr> {
    match (from, to) {
        (DataType::Timestamp(..), DataType::Utf8) => Some(spark_text::of_timestamp(value.clone())),
        (number, DataType::Timestamp(..)) if number.is_numeric() => {
            let seconds = convert(value.clone(), DataType::Decimal128(20, 6));
            Some(convert(convert(seconds * lit(MICROS_PER_SECOND), DataType::Int64), to.clone()))
        }
        (DataType::Timestamp(_, zone), number) if number.is_numeric() => {
            let micros = cast(cast(value.clone(), timestamp(zone.as_deref())), DataType::Int64);
            let seconds = cast(micros, DataType::Decimal128(19, 0)) * lit(ScalarValue::Decimal128(Some(1), 6, 6));
            Some(convert(if number.is_integer() { floor(seconds) } else { seconds }, to.clone()))
        }
        _ => None,
    }
}

/// The type in which a computed column goes to sinks. Where possible, it is a type that Delta tables have.
pub(super) fn delivered_type(computed: &DataType) -> DataType {
    match computed {
        DataType::Null | DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::UInt8 | DataType::UInt16 | DataType::UInt32 | DataType::UInt64 => DataType::Int64,
        DataType::Date64 => DataType::Date32,
        DataType::Timestamp(_, zone) => timestamp(zone.as_ref().map(|_| UTC)),
        DataType::Dictionary(_, values) => delivered_type(values),
        other => other.clone(),
    }
}
