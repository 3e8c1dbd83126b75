//! Bounds the functions that make a value of any size from a number, such as `repeat`.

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

const VALUE_MIB: f64 = 16.0;
const BATCH_MIB: f64 = 128.0;
/// The least that an array's element is reckoned at, in bytes.
const ELEMENT: f64 = 8.0;
const NANOS_PER_DAY: f64 = 86_400e9;

/// About how many bytes a call makes of each row of its arguments.
type Sizes = fn(&[ArrayRef]) -> Result<Vec<f64>>;

fn sizes_of(function: &str) -> Option<Sizes> {
    Some(match function {
        "repeat" => |arguments| times(&arguments[1], |row| bytes(&arguments[0], row)),
        "lpad" | "rpad" => |arguments| times(&arguments[1], |_| Ok(1.0)),
        "array_repeat" => |arguments| times(&arguments[1], |row| Ok(ELEMENT + bytes(&arguments[0], row)?)),
        "array_resize" => |arguments| {
            times(&arguments[1], |row| Ok(ELEMENT + arguments.get(2).map_or(Ok(0.0), |fill| bytes(fill, row))?))
        },
        "range" | "generate_series" => series,
        _ => return None,
    })
}

/// `expr` must have had its types coerced.
pub(super) fn make_bounded(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| match &expr {
        Expr::ScalarFunction(call) if sizes_of(call.name()).is_some() => {
            // As a volatile call it is not folded into a constant, which every row would get with no check.
            let signature = Signature::variadic_any(Volatility::Volatile);
            let bounded = Bounded { inner: call.func.clone(), signature, data_type: expr.get_type(schema)? };
            Ok(Transformed::yes(ScalarUDF::from(bounded).call(call.args.clone())))
        }
        _ => Ok(Transformed::no(expr)),
    })
    .data()
}

/// Fails on a call that is too large whatever the row.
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
    let Some(sizes) = sizes_of(function) else { return Ok(()) };
    // If all the arguments are constants there is one size, which stands for every row.
    let sizes = sizes(&ColumnarValue::values_to_arrays(arguments)?)?;
    let mebibytes = || sizes.iter().map(|size| size.max(0.0) / f64::from(1 << 20));
    if mebibytes().any(|size| size > VALUE_MIB) {
        return exec_err!("`{function}` would make a value of more than {VALUE_MIB} MiB");
    }
    if mebibytes().sum::<f64>() * (rows / sizes.len().max(1)) as f64 > BATCH_MIB {
        return exec_err!("`{function}` would make more than {BATCH_MIB} MiB for {rows} rows");
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    signature: Signature,
    data_type: DataType,
}

impl ScalarUDFImpl for Bounded {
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

/// A null is NaN, which exceeds no limit.
fn numbers(column: &ArrayRef) -> Result<Vec<f64>> {
    let whole = cast(column, &DataType::Int64)?;
    Ok(whole.as_primitive::<Int64Type>().iter().map(|number| number.map_or(f64::NAN, |n| n as f64)).collect())
}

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
    // A step of 0 is the function's own to refuse.
    let size =
        |((start, stop), step): ((f64, f64), f64)| if step == 0.0 { 0.0 } else { (stop - start) / step * ELEMENT };
    Ok(starts.into_iter().zip(stops).zip(steps).map(size).collect())
}

/// Dates and times are in nanoseconds.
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
