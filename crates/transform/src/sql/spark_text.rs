//! Text functions that give Spark's results where DataFusion's would differ.

use std::sync::Arc;

use arrow::{
    array::{AsArray, StringArray},
    datatypes::{DataType, Int64Type},
};
use datafusion_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf, lit};
use datafusion_functions::{datetime::expr_fn::to_char, regex::expr_fn::regexp_replace};

/// A timestamp as text, such as `2026-03-01 10:20:30.5`. It has no zone, and its fraction has no trailing zeros.
pub(super) fn of_timestamp(value: Expr) -> Expr {
    regexp_replace(to_char(value, lit("%Y-%m-%d %H:%M:%S%.6f")), lit(r"\.?0*$"), lit(""), None)
}

/// Turns `$1x` into `${1}x` in the replacement of `regexp_replace`. DataFusion would look for a group named `1x`.
pub(super) fn brace_groups(replacement: &str) -> String {
    let mut pieces = replacement.split('$');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| match piece.find(|ch: char| !ch.is_ascii_digit()).unwrap_or(piece.len()) {
        0 => format!("{done}${piece}"),
        digits => format!("{done}${{{}}}{}", &piece[..digits], &piece[digits..]),
    })
}

/// `spark_substring(text, position, length)`. A negative position counts from the end, and 0 is the same as 1.
pub(super) fn substring() -> ScalarUDF {
    let evaluate = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let [positions, lengths] = [1, 2].map(|index| arrays[index].as_primitive::<Int64Type>());
        let rows = arrays[0].as_string::<i32>().iter().zip(positions).zip(lengths);
        let parts: StringArray = rows.map(|((text, position), length)| Some(cut(text?, position?, length?))).collect();
        Ok(ColumnarValue::Array(Arc::new(parts)))
    };
    let inputs = vec![DataType::Utf8, DataType::Int64, DataType::Int64];
    create_udf("spark_substring", inputs, DataType::Utf8, Volatility::Immutable, Arc::new(evaluate))
}

fn cut(text: &str, position: i64, length: i64) -> &str {
    let start = if position < 0 { text.chars().count() as i64 + position } else { (position - 1).max(0) };
    let byte = |chars: i64| text.char_indices().nth(chars.max(0) as usize).map_or(text.len(), |(byte, _)| byte);
    &text[byte(start)..byte(start.saturating_add(length.max(0)))]
}
