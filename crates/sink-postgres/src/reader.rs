//! Serves `deltatap verify`: reads a table and its progress from one snapshot of the database.
//!
//! Values are compared in Postgres's binary form. The source's values are encoded as if they were being sent, and both
//! sides then go through [`comparable`].

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, LargeBinaryBuilder, RecordBatch, StringBuilder},
    datatypes::{Field, Schema},
};
use async_trait::async_trait;
use deltatap_core::{Error, Layout, Reader, Result, Rows, StoredRows, TargetState};
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::{
    Row,
    types::{FromSql, Type},
};

use crate::{
    catalog::Relation,
    comparable::comparable,
    connect::Transaction,
    design::TableDesign,
    error::classify,
    names::join,
    settings::TableSettings,
    target::{self, TargetColumn},
    types::TypeKind,
};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;
/// Stands for a source value that its column cannot take. It equals no stored value.
const MISFIT_MARKER: &[u8] = b"\0\xffdoes not fit its column";

pub(crate) struct PostgresReader {
    pub(crate) transaction: Transaction,
    pub(crate) settings: Arc<TableSettings>,
    pub(crate) state: TargetState,
}

#[async_trait]
impl Reader for PostgresReader {
    fn state(&self) -> &TargetState {
        &self.state
    }

    async fn rows(self: Box<Self>, layout: &Layout) -> Result<StoredRows> {
        let Self { transaction, settings, .. } = *self;
        let relation = Relation::read(&transaction, &settings.table).await?.ok_or_else(target::changed)?;
        let design = TableDesign::new(&settings, layout, Some(&relation))?;
        if let Some(absent) = design.columns.iter().find(|designed| relation.column(&designed.name).is_none()) {
            return Err(Error::failed(format!("{} has no column `{}`", settings.table.plain(), absent.name))
                .help("run `deltatap reset`, and the next run adds and fills it"));
        }
        let columns: Arc<[TargetColumn]> = target::bind(&transaction, &design, layout, &relation).await?.into();
        let values = columns.iter().map(|TargetColumn { quoted, real, .. }| match real.kind {
            TypeKind::Text { .. } => format!("{quoted}::text"),
            _ => quoted.clone(),
        });
        let shown = layout.key.iter().map(|&key| format!("to_json({}) #>> '{{}}'", columns[key].quoted));
        let query = format!("SELECT {} FROM {}", join(", ", values.chain(shown)), settings.table);
        let rows = stored_rows(transaction, query, columns.clone(), layout.key.len());
        let to_stored_form = move |rows: &RecordBatch| {
            batch_of(columns.iter().zip(rows.columns()).map(|(column, values)| as_stored(column, values)).collect())
        };
        Ok(StoredRows { rows, to_stored_form: Box::new(to_stored_form) })
    }
}

fn stored_rows(transaction: Transaction, query: String, columns: Arc<[TargetColumn]>, key_width: usize) -> Rows {
    let batches = async_stream::try_stream! {
        let rows = transaction.client().query_raw(&query, [0; 0]).await.map_err(classify)?;
        let mut rows = std::pin::pin!(rows);
        let mut pending = Vec::new();
        let mut bytes = 0;
        while let Some(row) = rows.try_next().await.map_err(classify)? {
            bytes += row.raw_size_bytes();
            pending.push(row);
            if pending.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                yield collect(&std::mem::take(&mut pending), &columns, key_width)?;
                bytes = 0;
            }
        }
        yield collect(&pending, &columns, key_width)?;
    };
    batches.boxed()
}

fn collect(rows: &[Row], columns: &[TargetColumn], key_width: usize) -> Result<RecordBatch> {
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let mut cells = LargeBinaryBuilder::new();
        for row in rows {
            let cell: Option<BinaryValue<'_>> = row.try_get(index).map_err(classify)?;
            cells.append_option(cell.map(|BinaryValue(bytes)| comparable(&column.real.kind, column.real.oid, bytes)));
        }
        arrays.push(Arc::new(cells.finish()));
    }
    for index in columns.len()..columns.len() + key_width {
        let mut shown = StringBuilder::new();
        for row in rows {
            shown.append_option(row.try_get::<_, Option<&str>>(index).map_err(classify)?);
        }
        arrays.push(Arc::new(shown.finish()));
    }
    batch_of(arrays)
}

/// Encodes the source's values as they would be sent, and then makes them comparable in the same way as stored ones.
fn as_stored(column: &TargetColumn, values: &ArrayRef) -> ArrayRef {
    let mut cells = LargeBinaryBuilder::new();
    let mut cell = Vec::new();
    let all = column.encoder.encode(values);
    for row in 0..values.len() {
        cell.clear();
        match &all {
            Ok(all) => all.write(row, &mut cell),
            Err(_) => column.encoder.encode(&values.slice(row, 1)).iter().for_each(|one| one.write(0, &mut cell)),
        }
        match cell.split_first_chunk() {
            None => cells.append_value(MISFIT_MARKER),
            Some((length, _)) if i32::from_be_bytes(*length) < 0 => cells.append_null(),
            Some((_, bytes)) => cells.append_value(comparable(&column.real.kind, column.real.oid, bytes)),
        }
    }
    Arc::new(cells.finish())
}

fn batch_of(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    Ok(RecordBatch::try_new(Schema::new(fields).into(), columns)?)
}

/// A value of any type, in its binary form.
struct BinaryValue<'a>(&'a [u8]);

impl<'a> FromSql<'a> for BinaryValue<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
