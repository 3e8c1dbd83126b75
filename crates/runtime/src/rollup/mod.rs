//! Turns change rows into what they add to each group. When the groups outgrow their memory they are sent on, and the
//! sink adds up the pieces.

mod exact;
mod tallies;

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch},
    datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, Schema},
};
use deltatap_core::{Aggregate, Error, Layout, Mode, Result, Rows, change::Changes};
use deltatap_sort::{RowBuffer, RowCodec, blocking};
use futures::{StreamExt, TryStreamExt};

use self::tallies::Tallies;

const MEMORY: usize = 16 << 20;
/// A group's entry in the map and its count, beside its key.
const GROUP_BYTES: usize = 80;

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

pub(crate) fn deltas(layout: &Layout, mut changes: Rows) -> Result<Rows> {
    let mut groups = Groups::new(layout)?;
    let deltas = async_stream::try_stream! {
        loop {
            let batch = changes.try_next().await?;
            let ended = batch.is_none();
            let full;
            (full, groups) = blocking(move || Ok((groups.step(batch)?, groups))).await?;
            if let Some(deltas) = full {
                yield deltas;
            }
            if ended {
                break;
            }
        }
    };
    Ok(deltas.boxed())
}

struct Groups {
    key_width: usize,
    codec: RowCodec,
    numbers: HashMap<Box<[u8]>, usize>,
    /// By group number.
    gained: Vec<i64>,
    tallies: Vec<Tallies>,
    bytes: usize,
}

impl Groups {
    fn new(layout: &Layout) -> Result<Self> {
        let fields = layout.schema.fields();
        Ok(Self {
            key_width: layout.key.len(),
            codec: RowCodec::new(&fields[..layout.key.len()])?,
            numbers: HashMap::new(),
            gained: Vec::new(),
            tallies: fields.iter().filter_map(Tallies::new).collect::<Result<_>>()?,
            bytes: 0,
        })
    }

    /// Takes in a batch, or the end of the input. Returns the deltas so far if it is time to send them.
    fn step(&mut self, batch: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let Some(batch) = batch else { return self.take() };
        self.add(&batch)?;
        if self.bytes > MEMORY { self.take() } else { Ok(None) }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let types = Changes::of(batch).types()?;
        if !self.tallies.iter().all(Tallies::can_retract) && types.iter().any(|change| change.retracts()) {
            return Err(Error::history_lost(
                "rows were updated or deleted, and a rollup with `min` or `max` can follow only inserts",
            ));
        }
        let (keys, arguments) = batch.columns().split_at(self.key_width);
        let keys = self.codec.encode(&keys.iter().map(canonical).collect::<Vec<_>>())?;
        let mut rows: Vec<(usize, i64)> = Vec::with_capacity(types.len());
        for (row, change) in types.iter().enumerate() {
            let group = match rows.last() {
                Some(&(group, _)) if keys.row(row - 1) == keys.row(row) => group,
                _ => self.number(keys.row(row)),
            };
            let sign = if change.retracts() { -1 } else { 1 };
            self.gained[group] += sign;
            rows.push((group, sign));
        }
        let mut aggregates = self.tallies.iter_mut().zip(arguments);
        aggregates.try_for_each(|(tallies, argument)| tallies.add(argument, &rows, self.gained.len()))
    }

    fn number(&mut self, key: &[u8]) -> usize {
        self.numbers.get(key).copied().unwrap_or_else(|| {
            self.bytes += key.len() + GROUP_BYTES + self.tallies.len() * Tallies::GROUP_BYTES;
            self.numbers.insert(key.into(), self.gained.len());
            self.gained.push(0);
            self.gained.len() - 1
        })
    }

    /// The groups that changed, if any did.
    fn take(&mut self) -> Result<Option<RecordBatch>> {
        let (mut keys, mut changed) = (RowBuffer::default(), Vec::new());
        for (key, group) in self.numbers.drain() {
            if self.gained[group] != 0 || self.tallies.iter().any(|tallies| tallies.changes(group)) {
                keys.push(&[&key]);
                changed.push(group);
            }
        }
        let mut columns = self.codec.decode(&mut keys)?;
        columns.push(Arc::new(Int64Array::from_iter_values(changed.iter().map(|&group| self.gained[group]))));
        for tallies in &mut self.tallies {
            columns.extend(tallies.take(&changed)?);
        }
        (self.gained, self.bytes) = Default::default();
        let field = |(n, column): (usize, &ArrayRef)| Field::new(format!("{n}"), column.data_type().clone(), true);
        let schema = Schema::new(columns.iter().enumerate().map(field).collect::<Vec<_>>());
        Ok(Some(RecordBatch::try_new(schema.into(), columns)?).filter(|_| !changed.is_empty()))
    }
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
