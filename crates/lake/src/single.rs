//! Rows as one Parquet file, wherever its bytes are to go.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::Schema};
use bytes::Bytes;
use deltatap_core::{Result, Rows, tasks::blocking};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{
    Compression, FileSpec, Flavor, conform,
    encoder::{Encoder, properties},
    stored_schema,
};

/// With no rows, the file still has the columns.
pub fn single_file(schema: &Schema, rows: Rows) -> Result<BoxStream<'static, Result<Bytes>>> {
    let spec = Arc::new(FileSpec::new(stored_schema(schema)?, Vec::new(), Flavor::Hive, Compression::default())?);
    let stored = spec.schema.clone();
    let mut rows = rows.map(move |batch| conform(&batch?, &stored));
    let pieces = async_stream::try_stream! {
        let mut next = rows.try_next().await?;
        let sample = next.clone().unwrap_or_else(|| RecordBatch::new_empty(spec.schema.clone()));
        let mut encoder = Encoder::new(spec.clone(), properties(&spec, &sample))?;
        while let Some(batch) = next {
            let (encoding, ready) = (blocking(move || Ok((encoder.write(&[batch])?, encoder))), rows.try_next());
            let pieces;
            ((pieces, encoder), next) = futures::try_join!(encoding, ready)?;
            for piece in pieces {
                yield piece;
            }
        }
        for piece in blocking(move || encoder.finish()).await?.0 {
            yield piece;
        }
    };
    Ok(pieces.boxed())
}
