//! Limits the functions that can make a value of any size from a number, such as `repeat('x', n)`.
//!
//! The size of the result is estimated before each call. A call that would be too large fails instead of using up the
//! process's memory.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray},
    compute::cast,
    datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, TimeUnit},
};
use datafusion_common::{
    DFSchema, Result, ScalarValue, exec_err,
    tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion},
};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

const MAX_VALUE_MIB: f64 = 16.0;
const MAX_BATCH_MIB: f64 = 128.0;
/// The bytes that are counted for each element of an array, on top of any value that it repeats.
const ELEMENT_BYTES: f64 = 8.0;
const NANOS_PER_DAY: f64 = 86_400e9;

/// Given a call's arguments, estimates the bytes of its result for each row.
type SizeEstimator = fn(&[ArrayRef]) -> Result<Vec<f64>>;

fn estimator_for(function: &str) -> Option<SizeEstimator> {
    Some(match function {
        "repeat" => |arguments| times(&arguments[1], |row| bytes(&arguments[0], row)),
        "lpad" | "rpad" => |arguments| times(&arguments[1], |_| Ok(1.0)),
        "array_repeat" => |arguments| times(&arguments[1], |row| Ok(ELEMENT_BYTES + bytes(&arguments[0], row)?)),
        "array_resize" => |arguments| {
            times(&arguments[1], |row| Ok(ELEMENT_BYTES + arguments.get(2).map_or(Ok(0.0), |fill| bytes(fill, row))?))
        },
        "range" | "generate_series" => series,
        _ => return None,
    })
}

/// Wraps each call of such a function in the check. `expr` must have had its types coerced.
pub(super) fn limit_sizes(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| match &expr {
        Expr::ScalarFunction(call) if estimator_for(call.name()).is_some() => {
            // A volatile call is not folded into a constant. A constant would be copied to every row with no check.
            let signature = Signature::variadic_any(Volatility::Volatile);
            let limited = SizeLimited { inner: call.func.clone(), signature, data_type: expr.get_type(schema)? };
            Ok(Transformed::yes(ScalarUDF::from(limited).call(call.args.clone())))
        }
        _ => Ok(Transformed::no(expr)),
    })
    .data()
}

/// Fails on a call whose arguments are all constants and whose result is too large. That needs no rows to find.
pub(super) fn check_constants(expr: &Expr) -> Result<()> {
    let check_part = |part: &Expr| {
        if let Expr::ScalarFunction(call) = part
            && let Some(constants) = call.args.iter().map(Expr::as_literal).collect::<Option<Vec<_>>>()
        {
            check(call.name(), &constants.into_iter().cloned().map(ColumnarValue::Scalar).collect::<Vec<_>>(), 1)?;
        }
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(check_part).map(drop)
}

fn check(function: &str, arguments: &[ColumnarValue], rows: usize) -> Result<()> {
    let Some(estimate) = estimator_for(function) else { return Ok(()) };
    // If all the arguments are constants there is one size, which stands for every row.
    let sizes = estimate(&ColumnarValue::values_to_arrays(arguments)?)?;
    let mebibytes = || sizes.iter().map(|size| size.max(0.0) / f64::from(1 << 20));
    if mebibytes().any(|size| size > MAX_VALUE_MIB) {
        return exec_err!("`{function}` would make a value of more than {MAX_VALUE_MIB} MiB");
    }
    if mebibytes().sum::<f64>() * (rows / sizes.len().max(1)) as f64 > MAX_BATCH_MIB {
        return exec_err!("`{function}` would make more than {MAX_BATCH_MIB} MiB for {rows} rows");
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SizeLimited {
    inner: Arc<ScalarUDF>,
    signature: Signature,
    data_type: DataType,
}

impl ScalarUDFImpl for SizeLimited {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        check(self.name(), &call.args, call.number_rows)?;
        self.inner.invoke_with_args(call)
    }
}

/// A column's whole numbers. A null becomes NaN, which exceeds no limit.
fn numbers(column: &ArrayRef) -> Result<Vec<f64>> {
    let whole = cast(column, &DataType::Int64)?;
    Ok(whole.as_primitive::<Int64Type>().iter().map(|number| number.map_or(f64::NAN, |n| n as f64)).collect())
}

/// For each row, its count multiplied by `each(row)`.
fn times(counts: &ArrayRef, each: impl Fn(usize) -> Result<f64>) -> Result<Vec<f64>> {
    numbers(counts)?.into_iter().enumerate().map(|(row, count)| Ok(count * each(row)?)).collect()
}

fn bytes(column: &ArrayRef, row: usize) -> Result<f64> {
    Ok(match (column.as_string_opt::<i32>(), column.data_type().primitive_width()) {
        (Some(texts), _) => texts.value(row).len(),
        (_, Some(width)) => width,
        _ => ScalarValue::try_from_array(column, row)?.compacted().to_array()?.get_buffer_memory_size(),
    } as f64)
}

fn series(arguments: &[ArrayRef]) -> Result<Vec<f64>> {
    let all = |number| vec![number; arguments[0].len()];
    let (starts, stops) = match arguments {
        [start, stop, ..] => (points(start)?, points(stop)?),
        _ => (all(0.0), points(&arguments[0])?),
    };
    let steps = arguments.get(2).map_or_else(|| Ok(all(1.0)), steps)?;
    // A step of 0 passes here, because the function itself refuses it.
    let size = |((start, stop), step): ((f64, f64), f64)| {
        if step == 0.0 { 0.0 } else { (stop - start) / step * ELEMENT_BYTES }
    };
    Ok(starts.into_iter().zip(stops).zip(steps).map(size).collect())
}

/// The starts or stops of a series, as numbers. Dates and times become nanoseconds.
fn points(column: &ArrayRef) -> Result<Vec<f64>> {
    let unit = match column.data_type() {
        DataType::Date32 => NANOS_PER_DAY,
        DataType::Timestamp(TimeUnit::Second, _) => 1e9,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1e6,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1e3,
        _ => 1.0,
    };
    times(column, |_| Ok(unit))
}

/// The steps of a series, in the unit of [`points`]. A month counts as its shortest, so no series is underestimated.
fn steps(column: &ArrayRef) -> Result<Vec<f64>> {
    let Some(intervals) = column.as_primitive_opt::<IntervalMonthDayNanoType>() else { return numbers(column) };
    let nanos = |row| {
        let step = intervals.value(row);
        let parts = [f64::from(step.months) * 28.0, f64::from(step.days), step.nanoseconds as f64 / NANOS_PER_DAY];
        if parts.iter().any(|days| *days < 0.0) && parts.iter().any(|days| *days > 0.0) {
            return exec_err!("a step that goes both forwards and backwards may never reach the end");
        }
        Ok(parts.iter().sum::<f64>() * NANOS_PER_DAY)
    };
    (0..column.len()).map(|row| if column.is_null(row) { Ok(f64::NAN) } else { nanos(row) }).collect()
}
