//! Text as Spark makes it.

use std::sync::Arc;

use arrow::{
    array::{AsArray, StringArray},
    datatypes::{DataType, Int64Type},
};
use datafusion_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf, lit};
use datafusion_functions::{datetime::expr_fn::to_char, regex::expr_fn::regexp_replace};

/// A date, a space and a time, with no zone and no zeros at the end of the fraction.
pub(super) fn of_timestamp(value: Expr) -> Expr {
    regexp_replace(to_char(value, lit("%Y-%m-%d %H:%M:%S%.6f")), lit(r"\.?0*$"), lit(""), None)
}

/// Braces the group numbers of a replacement, since `$1x` would otherwise name a group `1x`.
pub(super) fn brace_groups(replacement: &str) -> String {
    let mut pieces = replacement.split('$');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| match piece.find(|ch: char| !ch.is_ascii_digit()).unwrap_or(piece.len()) {
        0 => format!("{done}${piece}"),
        digits => format!("{done}${{{}}}{}", &piece[..digits], &piece[digits..]),
    })
}

/// Takes a text, a position and a length. A negative position counts from the end, and 0 is the same as 1.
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
