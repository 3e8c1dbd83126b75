//! Checks that a mirror's first load has each key once. Sorting just the keys lets the rows load in parallel parts.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use deltatap_core::{Error, Result};
use deltatap_delta_log::Add;
use deltatap_format::describe_key;
use deltatap_sort::{Regroup, RowBuffer, RowCodec, SORT_MEMORY, Sorted, Sorter, regroup};
use deltatap_storage::Location;
use futures::TryStreamExt;

use crate::{reader::live_rows, target::Target};

pub(crate) async fn check_unique(root: &Location, target: &Arc<Target>, files: Vec<Add>) -> Result<()> {
    let schema = target.key_schema()?;
    let keys = live_rows(root, files, &schema);
    let job = Repeats { codec: RowCodec::new(schema.fields())?, schema };
    match regroup(keys, job, SORT_MEMORY).try_next().await? {
        Some(key) => Err(Error::repeated_key(&describe_key(&key, &Vec::from_iter(0..key.num_columns()), 0))),
        None => Ok(()),
    }
}

/// Gives the keys that occur again.
struct Repeats {
    schema: SchemaRef,
    codec: RowCodec,
}

impl Regroup for Repeats {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let keys = self.codec.encode(batch.columns())?;
        (0..batch.num_rows()).try_for_each(|row| sorter.push(&[keys.row(row)]))
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        let mut last = Vec::new();
        while let Some(key) = sorted.next_record()? {
            if key == last {
                let mut repeated = RowBuffer::default();
                repeated.push(&[key]);
                return Ok(Some(RecordBatch::try_new(self.schema.clone(), self.codec.decode(&mut repeated)?)?));
            }
            key.clone_into(&mut last);
        }
        Ok(None)
    }
}
