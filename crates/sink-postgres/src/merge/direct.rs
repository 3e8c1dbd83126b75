//! Merges without a temporary table. Each chunk of keys takes one DELETE through the key's index, and then one COPY
//! into the table itself.

use std::pin::pin;

use arrow::{
    array::{AsArray, RecordBatch},
    compute::concat_batches,
    datatypes::UInt8Type,
};
use bytes::BytesMut;
use deltatap_core::{Error, MergeOp, Result, Rows};
use futures::{StreamExt, TryStreamExt, stream::Fuse};
use tokio_postgres::{
    Row,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use crate::{
    connect::Transaction,
    copy::{CopyWriter, encode},
    encode::EncodedColumn,
    error::classify,
    names::join,
    target::Target,
    types::{RealType, TypeKind},
};

/// A chunk of this size makes the round trips negligible. Yet the pages that its DELETE read are still in the server's
/// cache when its new rows come.
const CHUNK_ROWS: usize = 16_384;
const CHUNK_BYTES: usize = 4 << 20;

/// The array type in which each key column is sent. `None` if a column is itself an array or its type is not built in,
/// since such a type may define equality in its own way.
pub(super) fn key_types(target: &Target) -> Option<Vec<Type>> {
    let array_type = |real: &RealType| match real.kind {
        TypeKind::Array { .. } => None,
        _ => Type::from_oid(real.array_oid),
    };
    target.key().map(|column| array_type(&column.real)).collect()
}

pub(super) async fn merge(transaction: &Transaction, target: &Target, types: &[Type], rows: Rows) -> Result<i64> {
    // The planner sees only one chunk at a time, and would scan the whole table for each.
    let planner_settings =
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";
    let mut rows = rows.fuse();
    let ((), mut next) = futures::try_join!(transaction.run(planner_settings), EncodedChunk::read(target, &mut rows))?;
    let mut added = 0;
    while let Some(chunk) = next {
        let (count, following) =
            futures::try_join!(chunk.apply(transaction, target, types), EncodedChunk::read(target, &mut rows))?;
        added += count;
        next = following;
    }
    Ok(added)
}

/// Consecutive rows of a batch, ready to be sent.
struct EncodedChunk {
    columns: Vec<EncodedColumn>,
    ops: Vec<MergeOp>,
}

impl EncodedChunk {
    async fn read(target: &Target, rows: &mut Fuse<Rows>) -> Result<Option<Self>> {
        let mut batches: Vec<RecordBatch> = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        while count < CHUNK_ROWS && bytes < CHUNK_BYTES {
            let Some(batch) = rows.try_next().await? else { break };
            count += batch.num_rows();
            bytes += batch.get_array_memory_size();
            batches.push(batch);
        }
        let Some(first) = batches.first() else { return Ok(None) };
        let batch = concat_batches(first.schema_ref(), &batches)?;
        let ops = batch.column(target.columns.len()).as_primitive::<UInt8Type>().values();
        let ops = ops.iter().map(|&op| MergeOp::ALL[usize::from(op)]).collect();
        Ok(Some(Self { columns: encode(&target.encoders(), &batch)?, ops }))
    }

    /// Returns how many more rows the table has than before.
    async fn apply(&self, transaction: &Transaction, target: &Target, types: &[Type]) -> Result<i64> {
        let table = &target.design.table;
        let to_delete = self.rows(&[MergeOp::Upsert, MergeOp::Delete]);
        let delete = format!("DELETE FROM {table} t {}", matching_keys(target, "USING"));
        let expected_absent = self.rows(&[MergeOp::ExpectAbsent]);
        let find = format!(
            "SELECT {} #>> '{{}}' FROM {table} t {} LIMIT 1",
            target.shown_key("t"),
            matching_keys(target, ",")
        );
        let ((clashing, _), (_, deleted)) = futures::try_join!(
            self.with_keys(transaction, target, types, &find, &expected_absent),
            self.with_keys(transaction, target, types, &delete, &to_delete)
        )?;
        if let Some(row) = clashing.first() {
            return Err(Error::repeated_key(row.try_get(0).map_err(classify)?));
        }
        // `Insert` needs no check here: the key's index refuses a key that the table has already.
        let to_insert = self.rows(&[MergeOp::Insert, MergeOp::Upsert]);
        let added = to_insert.len() as i64 - deleted as i64;
        if !to_insert.is_empty() {
            let mut copy = CopyWriter::start(transaction, &target.destination()).await?;
            copy.write(&self.columns, to_insert.into_iter()).await?;
            copy.finish().await?;
        }
        Ok(added)
    }

    fn rows(&self, ops: &[MergeOp]) -> Vec<usize> {
        (0..self.ops.len()).filter(|&row| ops.contains(&self.ops[row])).collect()
    }

    /// Runs `sql` with the keys of `rows` as its parameters, one array for each key column. It does nothing if `rows`
    /// is empty. Returns the rows that the statement gives, and how many it changed.
    async fn with_keys(
        &self,
        transaction: &Transaction,
        target: &Target,
        types: &[Type],
        sql: &str,
        rows: &[usize],
    ) -> Result<(Vec<Row>, u64)> {
        if rows.is_empty() {
            return Ok((Vec::new(), 0));
        }
        let array = |&column: &usize| {
            let mut array = Vec::new();
            self.columns[column].write_array(target.columns[column].real.oid, rows.iter().copied(), &mut array);
            BinaryParameter(array)
        };
        let arrays: Vec<_> = target.design.key.iter().map(array).collect();
        let parameters: Vec<_> = arrays.into_iter().zip(types.to_vec()).collect();
        let mut answer = pin!(transaction.client().query_typed_raw(sql, parameters).await.map_err(classify)?);
        let returned = answer.as_mut().try_collect().await.map_err(classify)?;
        Ok((returned, answer.rows_affected().unwrap_or_default()))
    }
}

/// The end of a statement that picks the rows of `t` whose keys are in the parameters. `joiner` is how that statement
/// adds a second table: `USING` in a DELETE, and a comma in a SELECT.
fn matching_keys(target: &Target, joiner: &str) -> String {
    match target.design.key[..] {
        // One index scan serves the whole array.
        [only] => format!("WHERE t.{} = ANY($1)", target.columns[only].quoted),
        _ => format!(
            "{joiner} unnest({}) s({}) WHERE {}",
            join(", ", (1..=target.design.key.len()).map(|number| format!("${number}"))),
            target.key_list(),
            target.same_key("t", "s")
        ),
    }
}

/// A parameter that is already in its binary form.
#[derive(Debug)]
struct BinaryParameter(Vec<u8>);

impl ToSql for BinaryParameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
