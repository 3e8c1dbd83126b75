//! Sends rows with binary COPY. It fills the next message while the server takes in the earlier ones.

use std::{mem, pin::Pin};

use arrow::array::RecordBatch;
use bytes::Bytes;
use deltatap_core::{Result, Rows};
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::CopyInSink;

use crate::{
    connect::Transaction,
    encode::{EncodedColumn, Encoder},
    error::classify,
};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: [u8; 2] = (-1_i16).to_be_bytes();
/// Large enough to make system calls rare, and small enough to stay in the processor's cache.
const MESSAGE_BYTES: usize = 120 << 10;
const MESSAGE_CAPACITY: usize = MESSAGE_BYTES + (4 << 10);

/// Chooses lz4 for this transaction, because compressing long values with pglz is most of the cost of loading them. It
/// does nothing if someone has set the compression.
const PREFER_LZ4: &str = "SELECT set_config(name, 'lz4', true) FROM pg_settings
    WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY(enumvals)";

/// One COPY statement that is under way.
pub(crate) struct CopyWriter {
    sink: Pin<Box<CopyInSink<Bytes>>>,
    message: Vec<u8>,
}

/// Copies all of `rows` into `destination`, a table with its columns, and counts them.
pub(crate) async fn copy_all(
    transaction: &Transaction,
    destination: &str,
    encoders: &[&Encoder],
    mut rows: Rows,
) -> Result<i64> {
    let ((), mut copy) = futures::try_join!(transaction.run(PREFER_LZ4), CopyWriter::start(transaction, destination))?;
    while let Some(batch) = rows.try_next().await? {
        copy.write(&encode(encoders, &batch)?, 0..batch.num_rows()).await?;
    }
    copy.finish().await
}

pub(crate) fn encode(encoders: &[&Encoder], batch: &RecordBatch) -> Result<Vec<EncodedColumn>> {
    encoders.iter().zip(batch.columns()).map(|(encoder, column)| encoder.encode(column)).collect()
}

impl CopyWriter {
    pub(crate) async fn start(transaction: &Transaction, destination: &str) -> Result<Self> {
        let statement = format!("COPY {destination} FROM STDIN (FORMAT binary)");
        let sink = transaction.client().copy_in(&statement).await.map_err(classify)?;
        Ok(Self { sink: Box::pin(sink), message: HEADER.to_vec() })
    }

    pub(crate) async fn write(&mut self, columns: &[EncodedColumn], rows: impl Iterator<Item = usize>) -> Result<()> {
        let width = (columns.len() as i16).to_be_bytes();
        for row in rows {
            let message = &mut self.message;
            message.extend_from_slice(&width);
            columns.iter().for_each(|column| column.write(row, message));
            if message.len() >= MESSAGE_BYTES {
                let full = mem::replace(message, Vec::with_capacity(MESSAGE_CAPACITY));
                self.sink.feed(full.into()).await.map_err(classify)?;
            }
        }
        Ok(())
    }

    pub(crate) async fn finish(mut self) -> Result<i64> {
        self.message.extend_from_slice(&TRAILER);
        self.sink.feed(self.message.into()).await.map_err(classify)?;
        Ok(self.sink.as_mut().finish().await.map_err(classify)? as i64)
    }
}
