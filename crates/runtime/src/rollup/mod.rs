//! Turns change rows into what they add to each group.

mod exact;
mod groups;
mod tallies;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema},
};
use deltatap_core::{Aggregate, Error, Layout, Mode, Result, Rows};
use deltatap_sort::{SORT_MEMORY, regroup};

use self::groups::Groups;

const GROUPS_MEMORY: usize = 32 << 20;

/// The layout for rows that end with the arguments of `aggregates`.
pub(crate) fn layout(rows: &Schema, aggregates: &[Aggregate]) -> Result<Layout> {
    let (groups, arguments) = rows.fields().split_at(rows.fields().len() - aggregates.len());
    let column = |(aggregate, argument): (&Aggregate, &FieldRef)| {
        aggregate.column(argument).map(Arc::new).ok_or_else(|| {
            let (name, function, data_type) = (argument.name(), aggregate.name(), argument.data_type());
            Error::config(format!("`{name}`: `{function}` cannot take a value of the type {data_type}"))
                .help("cast it to a number")
                .at("aggregate")
        })
    };
    let fields = groups.iter().cloned().map(Ok).chain(aggregates.iter().zip(arguments).map(column));
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
    Ok(Layout { mode: Mode::Rollup, schema, key: (0..groups.len()).collect(), order_by: Vec::new() })
}

/// `rows` is the schema of the data in `changes`.
pub(crate) fn deltas(layout: &Layout, rows: &Schema, changes: Rows) -> Result<Rows> {
    Ok(regroup(changes, Groups::new(layout, rows, GROUPS_MEMORY)?, SORT_MEMORY / 2))
}

/// In SQL all NaNs are equal and greater than any number, whatever their bits.
fn canonical(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            let floats = column.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value }))
        }
        DataType::Float64 => {
            let floats = column.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value }))
        }
        _ => column.clone(),
    }
}
