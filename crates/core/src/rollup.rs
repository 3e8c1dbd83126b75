//! What a sink in [`Mode::Rollup`](crate::Mode::Rollup) is given.
//!
//! The layout's `key` is its first columns, which say the group and may be null. Each later column is an
//! [`Aggregate`]. A [`Merge`](crate::Write::Merge) adds to the groups, and a [`Replace`](crate::Write::Replace) empties
//! the target first. Their rows have the key, then how many rows the group gained, as an `Int64`, then each aggregate's
//! [`Tally`]s. They are in no order, and a group may come more than once.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};

const METADATA_KEY: &str = "deltatap.aggregate";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

/// What a batch adds to an aggregate of one group. A count is an `Int64`, and may be negative.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tally {
    /// The count of values that are not null.
    Values,
    /// The exact sum of the finite values, as text such as `-125e-2`.
    Total,
    /// The count of values that are infinity or NaN.
    Rising,
    /// The count of values that are minus infinity or NaN. A sum that both rises and falls is NaN.
    Falling,
    /// The least or the greatest value, in the column's own type.
    Extreme,
}

impl Aggregate {
    pub const ALL: [Self; 5] = [Self::Count, Self::Sum, Self::Avg, Self::Min, Self::Max];

    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|aggregate| aggregate.name().eq_ignore_ascii_case(name))
    }

    /// The layout's column for this aggregate of `argument`, unless it cannot take that type. A sum or a mean is a
    /// `Float64` or a decimal, which stands for one of any size.
    pub fn column(self, argument: &Field) -> Option<Field> {
        let data_type = match (self, argument.data_type()) {
            (Self::Count, _) => DataType::Int64,
            (Self::Sum | Self::Avg, float) if float.is_floating() => DataType::Float64,
            (Self::Sum | Self::Avg, integer) if integer.is_integer() => DataType::Decimal128(38, 0),
            (Self::Sum | Self::Avg, DataType::Decimal128(_, scale)) => DataType::Decimal128(38, *scale),
            (Self::Min | Self::Max, ordered) if ordered.is_numeric() || ordered.is_temporal() => ordered.clone(),
            _ => return None,
        };
        let metadata = HashMap::from([(METADATA_KEY.into(), self.name().into())]);
        Some(Field::new(argument.name(), data_type, true).with_metadata(metadata))
    }

    /// The aggregate that a layout's column holds, if any.
    pub fn of(column: &Field) -> Option<Self> {
        Self::named(column.metadata().get(METADATA_KEY)?)
    }

    /// The tallies of a [`column`](Self::column) of this type, in the order in which they come.
    pub fn tallies(self, column: &DataType) -> &'static [Tally] {
        use Tally::*;
        match self {
            Self::Count => &[Values],
            Self::Sum | Self::Avg if column.is_floating() => &[Values, Total, Rising, Falling],
            Self::Sum | Self::Avg => &[Values, Total],
            Self::Min | Self::Max => &[Extreme],
        }
    }
}
