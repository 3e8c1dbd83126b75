//! What the rows of a batch add to one aggregate, for every group.

use std::{hint::black_box, slice::from_ref, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, StringArray, new_null_array},
    compute::cast,
    datatypes::{DataType, Decimal128Type, FieldRef, Float64Type},
};
use deltatap_core::{Aggregate, Result, Tally};
use deltatap_sort::{RowBuffer, RowCodec};

use super::exact::Exact;

/// The vectors are by group number. Those that the aggregate has no use for stay empty.
pub(super) struct Tallies {
    aggregate: Aggregate,
    data_type: DataType,
    codec: RowCodec,
    values: Vec<i64>,
    totals: Vec<Exact>,
    /// As rows that compare. Empty while there is no value.
    extremes: Vec<Vec<u8>>,
}

impl Tallies {
    /// `None` for a column that is no aggregate.
    pub(super) fn new(column: &FieldRef) -> Option<Result<Self>> {
        let (aggregate, data_type) = (Aggregate::of(column)?, column.data_type().clone());
        let (values, totals, extremes) = Default::default();
        Some(RowCodec::new([column]).map(|codec| Self { aggregate, data_type, codec, values, totals, extremes }))
    }

    pub(super) fn can_retract(&self) -> bool {
        !matches!(self.aggregate, Aggregate::Min | Aggregate::Max)
    }

    pub(super) fn memory(&self) -> usize {
        // An extreme's bytes take about as much as its vector.
        size_of_val(&self.values[..]) + size_of_val(&self.totals[..]) + 2 * size_of_val(&self.extremes[..])
    }

    pub(super) fn clear(&mut self) {
        (self.values, self.totals, self.extremes) = Default::default();
    }

    /// Each row has a sign, and one of `count` groups.
    pub(super) fn add(&mut self, argument: &ArrayRef, groups: &[u32], signs: &[i64], count: usize) -> Result<()> {
        let nulls = argument.logical_nulls();
        let rows = (0..groups.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let rows = rows.map(|row| (row, groups[row] as usize, signs[row]));
        self.values.resize(count, 0);
        rows.clone().for_each(|(_, group, sign)| self.values[group] += sign);
        match self.aggregate {
            Aggregate::Count => {}
            Aggregate::Sum | Aggregate::Avg => {
                self.totals.resize(count, Exact::default());
                // A tight loop fetches the totals into the cache many at a time, which the long one cannot.
                black_box(groups.iter().filter(|&&group| self.totals[group as usize].is_untouched()).count());
                let numbers = cast(argument, &self.data_type)?;
                if let Some(floats) = numbers.as_primitive_opt::<Float64Type>() {
                    rows.for_each(|(row, group, sign)| self.totals[group].add_float(floats.value(row), sign));
                } else {
                    let unscaled = numbers.as_primitive::<Decimal128Type>();
                    rows.for_each(|(row, group, sign)| self.totals[group].add_integer(unscaled.value(row), sign));
                }
            }
            Aggregate::Min | Aggregate::Max => {
                self.extremes.resize(count, Vec::new());
                let (values, least) = (self.codec.encode(from_ref(argument))?, self.aggregate == Aggregate::Min);
                for (row, group, _) in rows {
                    let extreme = &mut self.extremes[group];
                    if extreme.is_empty() || (values.row(row) < &extreme[..]) == least {
                        values.row(row).clone_into(extreme);
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn changes(&self, group: usize) -> bool {
        self.values[group] != 0 || self.totals.get(group).is_some_and(|total| !total.is_untouched())
    }

    /// The tallies of the `wanted` groups.
    pub(super) fn columns(&self, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let groups = || wanted.iter().copied();
        let counts = |count: &dyn Fn(usize) -> i64| Arc::new(Int64Array::from_iter_values(groups().map(count)));
        let total = |group: usize| match self.data_type {
            DataType::Decimal128(_, scale) => self.totals[group].decimal_text(scale),
            _ => self.totals[group].float_text(),
        };
        let column = |tally: &Tally| -> Result<ArrayRef> {
            Ok(match tally {
                Tally::Values => counts(&|group| self.values[group]),
                Tally::Rising => counts(&|group| self.totals[group].unbounded().0),
                Tally::Falling => counts(&|group| self.totals[group].unbounded().1),
                Tally::Total => Arc::new(StringArray::from_iter_values(groups().map(total))),
                Tally::Extreme => {
                    let null = self.codec.encode(&[new_null_array(&self.data_type, 1)])?;
                    let mut rows = RowBuffer::default();
                    for extreme in groups().map(|group| &self.extremes[group]) {
                        rows.push(&[if extreme.is_empty() { null.row(0) } else { extreme }]);
                    }
                    self.codec.decode(&mut rows)?.remove(0)
                }
            })
        };
        self.aggregate.tallies(&self.data_type).iter().map(column).collect()
    }
}
