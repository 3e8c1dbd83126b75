//! A random history of a small table. Values are few, so that rows collide, come back and tie.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray},
    datatypes::{DataType, Field, Int64Type, Schema, SchemaRef},
};
use deltatap_core::{
    ChangeType::{self, Delete, Insert, UpdatePostimage, UpdatePreimage},
    change::{CHANGE_TYPE, Changes, UTC, change_schema},
};
use fastrand::Rng;

const KEYS: i64 = 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    pub(crate) key: i64,
    pub(crate) rank: i64,
    pub(crate) value: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Change {
    pub(crate) version: u64,
    pub(crate) kind: ChangeType,
    pub(crate) row: Row,
}

impl Change {
    /// A row of a target that has no change columns.
    pub(crate) fn plain(row: Row) -> Self {
        Self { version: 0, kind: Insert, row }
    }
}

pub(crate) struct History {
    /// By version.
    pub(crate) rows: Vec<Vec<Row>>,
    pub(crate) changes: Vec<Vec<Change>>,
    /// The version that adds a column.
    pub(crate) widened_at: u64,
}

impl History {
    /// A row is changed or deleted with the chance `churn`.
    pub(crate) fn random(random: &mut Rng, unique_keys: bool, churn: f64) -> Self {
        let versions = random.u64(8..24);
        let mut history = Self { rows: Vec::new(), changes: Vec::new(), widened_at: random.u64(..versions * 2) };
        let mut live = Vec::<Row>::new();
        for version in 0..versions {
            let churn = if random.u8(..6) == 0 { 0.0 } else { churn };
            let gone: Vec<_> = live.extract_if(.., |_| random.f64() < churn).collect();
            let mut changes = Vec::new();
            let mut add = |key: i64, random: &mut Rng| {
                let row = Row { key, rank: random.i64(0..4 + version as i64), value: random.i64(0..5) };
                (!unique_keys || live.iter().all(|other| other.key != key)).then(|| *live.push_mut(row))
            };
            for old in gone {
                let key = if random.u8(..4) == 0 { random.i64(0..KEYS) } else { old.key };
                match random.bool().then(|| add(key, random)).flatten() {
                    Some(new) => changes.extend([(UpdatePreimage, old), (UpdatePostimage, new)]),
                    None => changes.push((Delete, old)),
                }
            }
            for _ in 0..random.usize(..if version == 0 { 16 } else { 4 }) {
                changes.extend(add(random.i64(0..KEYS), random).map(|row| (Insert, row)));
            }
            history.changes.push(changes.into_iter().map(|(kind, row)| Change { version, kind, row }).collect());
            history.rows.push(live.clone());
        }
        history
    }

    /// Each version inserts `rows` rows with new keys.
    pub(crate) fn of_inserts(versions: u64, rows: i64) -> Self {
        let mut history = Self { rows: Vec::new(), changes: Vec::new(), widened_at: 0 };
        let mut live = Vec::new();
        for version in 0..versions {
            let first = live.len() as i64;
            let added: Vec<_> = (first..first + rows).map(|key| Row { key, rank: 0, value: 0 }).collect();
            live.extend(&added);
            history.changes.push(added.into_iter().map(|row| Change { version, kind: Insert, row }).collect());
            history.rows.push(live.clone());
        }
        history
    }

    pub(crate) fn last(&self) -> u64 {
        self.rows.len() as u64 - 1
    }

    pub(crate) fn schema(&self, version: u64) -> SchemaRef {
        let names = &["key", "rank", "value", "added"][..3 + usize::from(version >= self.widened_at)];
        Arc::new(Schema::new(names.iter().map(|name| Field::new(*name, DataType::Int64, true)).collect::<Vec<_>>()))
    }

    pub(crate) fn snapshot(&self, version: u64) -> Vec<Change> {
        self.rows[version as usize].iter().map(|&row| Change { version, kind: Insert, row }).collect()
    }
}

pub(crate) fn to_batch(schema: &Schema, changes: &[Change]) -> RecordBatch {
    let column =
        |cell: fn(&Change) -> i64| Arc::new(Int64Array::from_iter_values(changes.iter().map(cell))) as ArrayRef;
    let mut columns = vec![column(|c| c.row.key), column(|c| c.row.rank), column(|c| c.row.value)];
    columns.resize_with(schema.fields().len(), || Arc::new(Int64Array::new_null(changes.len())));
    columns.push(Arc::new(StringArray::from_iter_values(changes.iter().map(|change| change.kind.as_str()))));
    columns.push(column(|change| change.version as i64));
    columns.push(Arc::new(TimestampMicrosecondArray::new_null(changes.len()).with_timezone(UTC)));
    RecordBatch::try_new(change_schema(schema), columns).unwrap()
}

pub(crate) fn from_batch(batch: &RecordBatch) -> Vec<Change> {
    let cell = |column: usize, row| batch.column(column).as_primitive::<Int64Type>().value(row);
    let rows = (0..batch.num_rows()).map(|row| Row { key: cell(0, row), rank: cell(1, row), value: cell(2, row) });
    if batch.column_by_name(CHANGE_TYPE).is_none() {
        return rows.map(Change::plain).collect();
    }
    let changes = Changes::of(batch);
    let labels = changes.types().unwrap().into_iter().zip(changes.versions().values());
    rows.zip(labels).map(|(row, (kind, &version))| Change { version: version as u64, kind, row }).collect()
}
