//! Drops rows that a scan's predicate rules out, before their text is copied out of the file's pages.
//!
//! Invariant: a row is dropped only if the predicate is certainly not true for it. The caller filters again.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray},
    buffer::BooleanBuffer,
    compute::{cast, filter_record_batch, kernels::cmp},
    datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType},
};
use deltatap_core::{Comparison, Literal, Predicate, Result};

use super::{damage::damaged, projection::Projection};

/// Makes change rows of `columns`, in which text may still be views of pages.
pub(super) fn assemble(projection: &Projection, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let schema = &projection.schema;
    if let Some(predicate) = &projection.scan.predicate {
        let is_exact = |&at: &usize| at < projection.exact && !projection.invalid_text.is_in(&columns[at]);
        let column = |name: &str| schema.index_of(name).ok().filter(is_exact).map(|at| &columns[at]);
        if let Some(kept) = may_hold(predicate, &column) {
            let rows = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).map_err(damaged)?;
            columns = filter_record_batch(&rows, &BooleanArray::from(kept))?.into_parts().1;
        }
        for column in columns.iter_mut().filter(|column| *column.data_type() == DataType::Utf8View) {
            *column = cast(column, &DataType::Utf8)?;
        }
    }
    RecordBatch::try_new(Arc::clone(schema), columns).map_err(damaged)
}

/// The rows for which `predicate` may be true. `None` if no row can be ruled out.
fn may_hold<'a>(predicate: &Predicate, column: &impl Fn(&str) -> Option<&'a ArrayRef>) -> Option<BooleanBuffer> {
    match predicate {
        Predicate::And(all) => all.iter().filter_map(|part| may_hold(part, column)).reduce(|a, b| &a & &b),
        Predicate::Or(any) => any.iter().map(|part| may_hold(part, column)).reduce(|a, b| Some(&a? | &b?))?,
        Predicate::IsNull(name) => Some(!&is_valid(column(name)?)),
        Predicate::IsNotNull(name) => Some(is_valid(column(name)?)),
        Predicate::Compare { column: name, comparison, value } => {
            let column = column(name)?;
            Some(&compare(column, *comparison, value)? & &is_valid(column))
        }
    }
}

fn is_valid(column: &ArrayRef) -> BooleanBuffer {
    column.logical_nulls().map_or_else(|| BooleanBuffer::new_set(column.len()), |nulls| nulls.into_inner())
}

fn compare(column: &ArrayRef, comparison: Comparison, value: &Literal) -> Option<BooleanBuffer> {
    Some(match value {
        Literal::Int(value) => match column.as_primitive_opt::<Int64Type>() {
            Some(longs) => each(longs.values(), comparison, *value),
            None => each(column.as_primitive_opt::<Int32Type>()?.values(), comparison, (*value).try_into().ok()?),
        },
        Literal::Float(value) => {
            let floats = column.as_primitive_opt::<Float64Type>()?.values();
            &each(floats, comparison, *value) | &BooleanBuffer::collect_bool(floats.len(), |row| floats[row].is_nan())
        }
        Literal::Decimal(value) => each(column.as_primitive_opt::<Decimal128Type>()?.values(), comparison, *value),
        Literal::Date(value) => each(column.as_primitive_opt::<Date32Type>()?.values(), comparison, *value),
        Literal::Timestamp(value) => {
            each(column.as_primitive_opt::<TimestampMicrosecondType>()?.values(), comparison, *value)
        }
        Literal::Text(value) => {
            let kernel = match comparison {
                Comparison::Eq => cmp::eq,
                Comparison::NotEq => cmp::neq,
                Comparison::Lt => cmp::lt,
                Comparison::LtEq => cmp::lt_eq,
                Comparison::Gt => cmp::gt,
                Comparison::GtEq => cmp::gt_eq,
            };
            kernel(column.as_string_view_opt()?, &StringViewArray::new_scalar(value)).ok()?.into_parts().0
        }
        Literal::Bool(_) => return None,
    })
}

/// Compares each of `values` with `value`. Arrow's own kernels would put -0 below 0.
fn each<T: PartialOrd + Copy>(values: &[T], comparison: Comparison, value: T) -> BooleanBuffer {
    let count = values.len();
    match comparison {
        Comparison::Eq => BooleanBuffer::collect_bool(count, |row| values[row] == value),
        Comparison::NotEq => BooleanBuffer::collect_bool(count, |row| values[row] != value),
        Comparison::Lt => BooleanBuffer::collect_bool(count, |row| values[row] < value),
        Comparison::LtEq => BooleanBuffer::collect_bool(count, |row| values[row] <= value),
        Comparison::Gt => BooleanBuffer::collect_bool(count, |row| values[row] > value),
        Comparison::GtEq => BooleanBuffer::collect_bool(count, |row| values[row] >= value),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;

    use super::*;

    #[test]
    fn only_rows_that_cannot_match_are_dropped() {
        let floats = [Some(-0.0), Some(f64::NAN), Some(-1.0), None, Some(2.0)];
        let floats: ArrayRef = Arc::new(Float64Array::from(floats.to_vec()));
        let texts: ArrayRef = Arc::new(StringViewArray::from(vec![Some("a"), Some("b"), Some("é"), Some("a"), None]));
        let column = |name: &str| [("f", &floats), ("t", &texts)].into_iter().find(|c| c.0 == name).map(|c| c.1);
        let kept = |predicate| may_hold(&predicate, &column).map(|kept| kept.set_indices().collect::<Vec<_>>());
        let is = |column: &str, comparison, value| Predicate::Compare { column: column.into(), comparison, value };
        let from_zero = is("f", Comparison::GtEq, Literal::Float(0.0));
        let after_a = is("t", Comparison::Gt, Literal::Text("a".into()));
        let unknown = Predicate::IsNull("x".into());

        assert_eq!(kept(from_zero.clone()), Some(vec![0, 1, 4]));
        assert_eq!(kept(Predicate::And(vec![from_zero.clone(), after_a.clone(), unknown.clone()])), Some(vec![1]));
        assert_eq!(kept(Predicate::Or(vec![after_a, Predicate::IsNull("f".into())])), Some(vec![1, 2, 3]));
        assert_eq!(kept(Predicate::Or(vec![from_zero, unknown])), None);
    }
}
