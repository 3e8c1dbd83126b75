//! What the rows of a batch add to one aggregate, for every group.

use std::{mem, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, StringArray, new_null_array},
    compute::cast,
    datatypes::{DataType, Decimal128Type, FieldRef, Float64Type},
};
use deltatap_core::{Aggregate, Result, Tally};
use deltatap_sort::{RowBuffer, RowCodec};

use super::{canonical, exact::Exact};

pub(super) struct Tallies {
    aggregate: Aggregate,
    data_type: DataType,
    codec: RowCodec,
    groups: Vec<State>,
}

#[derive(Clone, Default)]
struct State {
    values: i64,
    total: Exact,
    rising: i64,
    falling: i64,
    /// As a row that compares. Empty while there is no value.
    extreme: Vec<u8>,
}

impl Tallies {
    /// A group's state, with what it typically holds on the heap.
    pub(super) const GROUP_BYTES: usize = size_of::<State>() + 128;

    /// `None` for a column that is no aggregate.
    pub(super) fn new(column: &FieldRef) -> Option<Result<Self>> {
        let (aggregate, data_type) = (Aggregate::of(column)?, column.data_type().clone());
        Some(RowCodec::new([column]).map(|codec| Self { aggregate, data_type, codec, groups: Vec::new() }))
    }

    pub(super) fn can_retract(&self) -> bool {
        !matches!(self.aggregate, Aggregate::Min | Aggregate::Max)
    }

    /// `rows` has each row's group, of which there are `groups`, and its sign.
    pub(super) fn add(&mut self, argument: &ArrayRef, rows: &[(usize, i64)], groups: usize) -> Result<()> {
        self.groups.resize(groups, State::default());
        let nulls = argument.logical_nulls();
        let mut each = |add: &dyn Fn(&mut State, usize, i64)| {
            for (row, &(group, sign)) in rows.iter().enumerate() {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    self.groups[group].values += sign;
                    add(&mut self.groups[group], row, sign);
                }
            }
        };
        match self.aggregate {
            Aggregate::Count => each(&|_, _, _| {}),
            Aggregate::Sum | Aggregate::Avg => {
                let numbers = cast(argument, &self.data_type)?;
                if let Some(floats) = numbers.as_primitive_opt::<Float64Type>() {
                    each(&|state, row, sign| state.add_float(floats.value(row), sign));
                } else {
                    let unscaled = numbers.as_primitive::<Decimal128Type>();
                    each(&|state, row, sign| state.total.add_integer(unscaled.value(row), sign));
                }
            }
            Aggregate::Min | Aggregate::Max => {
                let (values, least) = (self.codec.encode(&[canonical(argument)])?, self.aggregate == Aggregate::Min);
                each(&|state, row, _| {
                    if state.extreme.is_empty() || (values.row(row) < &state.extreme[..]) == least {
                        values.row(row).clone_into(&mut state.extreme);
                    }
                });
            }
        }
        Ok(())
    }

    pub(super) fn changes(&self, group: usize) -> bool {
        let State { values, total, rising, falling, .. } = &self.groups[group];
        [values, rising, falling] != [&0; 3] || !total.is_untouched()
    }

    /// The tallies of the `wanted` groups. All groups are forgotten.
    pub(super) fn take(&mut self, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let groups = mem::take(&mut self.groups);
        let states = || wanted.iter().map(|&group| &groups[group]);
        let counts = |count: fn(&State) -> i64| Arc::new(Int64Array::from_iter_values(states().map(count)));
        let total = |state: &State| match self.data_type {
            DataType::Decimal128(_, scale) => state.total.decimal_text(scale),
            _ => state.total.float_text(),
        };
        let column = |tally: &Tally| -> Result<ArrayRef> {
            Ok(match tally {
                Tally::Values => counts(|state| state.values),
                Tally::Rising => counts(|state| state.rising),
                Tally::Falling => counts(|state| state.falling),
                Tally::Total => Arc::new(StringArray::from_iter_values(states().map(total))),
                Tally::Extreme => {
                    let null = self.codec.encode(&[new_null_array(&self.data_type, 1)])?;
                    let mut rows = RowBuffer::default();
                    for State { extreme, .. } in states() {
                        rows.push(&[if extreme.is_empty() { null.row(0) } else { extreme }]);
                    }
                    self.codec.decode(&mut rows)?.remove(0)
                }
            })
        };
        self.aggregate.tallies(&self.data_type).iter().map(column).collect()
    }
}

impl State {
    fn add_float(&mut self, value: f64, sign: i64) {
        if value.is_finite() {
            return self.total.add_float(value, sign);
        }
        self.rising += sign * i64::from(value != f64::NEG_INFINITY);
        self.falling += sign * i64::from(value != f64::INFINITY);
    }
}
