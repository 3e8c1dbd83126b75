//! Functions that DataFusion has and Spark does not, such as `date_bin` and `strpos`. They mean what DataFusion means.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use arrow::datatypes::IntervalMonthDayNano;
use datafusion_expr::{ScalarUDF, Volatility};
use deltatap_core::Result;

use super::{Call, library::LibraryCall};
use crate::{
    datum::Datum,
    expr::{Expr, Input, Nulls},
    outcome::{Outcome, limit_size, require},
    rows::{each_row, kinds, per_row},
    time::DAY,
    types::Type,
    values::{BATCH_BYTES, too_large},
};

/// Names that Spark has too, with a meaning that is not supported. They must not get DataFusion's.
const ALSO_IN_SPARK: [&str; 4] = ["version", "make_time", "to_time", "input_file_name"];

static BY_NAME: LazyLock<BTreeMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let nested = datafusion_functions_nested::all_default_nested_functions();
    let mut by_name = BTreeMap::new();
    for function in datafusion_functions::all_default_functions().into_iter().chain(nested) {
        let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        let is_steady = function.signature().volatility == Volatility::Immutable;
        by_name.extend(
            names.filter(|it| is_steady && !ALSO_IN_SPARK.contains(it)).map(|it| (it.into(), function.clone())),
        );
    }
    by_name
});

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().map(String::as_str)
}

/// `None` if DataFusion has no such function.
pub(super) fn build(call: &Call<'_>) -> Option<Result<Expr>> {
    let function = BY_NAME.get(call.name).filter(|_| call.lambdas.is_empty())?;
    Some(call.iter().map(as_datafusion_takes_it).collect::<Result<Vec<_>>>().and_then(|mut args| {
        let library_call = LibraryCall::new(function, &args)?;
        match function.name() {
            "range" | "generate_series" => args[0] = bounded(&args, series_length)?,
            "array_resize" => args[0] = bounded(&args, |_, row| Ok(row[1].as_integer().unwrap_or(0)))?,
            _ => {}
        }
        let result = library_call.result_type();
        library_call.into_expr(args, result, Nulls::Handle)
    }))
}

/// DataFusion has one type for all intervals.
fn as_datafusion_takes_it(arg: &Expr) -> Result<Expr> {
    let is_months = matches!(arg.ty(), Type::YearMonth(..));
    if !arg.ty().is_interval() {
        return Ok(arg.clone());
    }
    per_row!(Type::Calendar, [arg.clone()], |amount: Long| -> Any {
        Datum::Calendar(match is_months {
            true => IntervalMonthDayNano::new(amount as i32, 0, 0),
            false => IntervalMonthDayNano::new(0, (amount / DAY) as i32, amount % DAY * 1000),
        })
    })
}

/// The first of `args`, which fails in the rows where the function would make too many elements.
fn bounded(args: &[Expr], length: fn(&Input<'_>, &[Datum<'_>]) -> Outcome<i64>) -> Result<Expr> {
    Expr::kernel(args[0].ty().clone(), args.to_vec(), Nulls::Handle, move |input| {
        let mut total = 0;
        let first = each_row::<kinds::Any, _>(input, |row| {
            let mut values: Vec<_> = input.values.iter().map(|it| Datum::read(&it.array, it.index(row))).collect();
            let each = values.get(2).map_or(8, Datum::bytes);
            total += limit_size(length(input, &values)?, each)? * each;
            Ok(values.swap_remove(0))
        });
        if total > BATCH_BYTES { Err(too_large(input.rows)) } else { first }
    })
}

fn series_length(input: &Input<'_>, row: &[Datum<'_>]) -> Outcome<i64> {
    let point = |index: usize| {
        let unit = if *input.args[index].ty() == Type::Date { DAY } else { 1 };
        row[index].as_integer().unwrap_or(0) as f64 * unit as f64
    };
    let distance = if row.len() == 1 { point(0) } else { point(1) - point(0) };
    let step = match row.get(2) {
        Some(Datum::Calendar(step)) => {
            let parts = [i64::from(step.months) * 28 * DAY, i64::from(step.days) * DAY, step.nanoseconds / 1000];
            require(parts.iter().all(|it| *it >= 0) || parts.iter().all(|it| *it <= 0), "a step goes both ways")?;
            parts.iter().sum::<i64>() as f64
        }
        Some(_) => point(2),
        None => 1.0,
    };
    // A step of 0 is the function's own to refuse.
    Ok(if step == 0.0 { 0 } else { (distance / step) as i64 })
}
