//! Nets changes for a mirror with `order_by`, where a key has many rows and the greatest wins.
//!
//! Records sort by key, then the `order_by` columns, then the whole row. Equal rows cancel. What is left of a key is
//! the rows that it lost, and the greatest that it gained.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use deltatap_core::{Layout, MergeOp, Result, change::Changes};
use deltatap_sort::{Regroup, RowBuffer, RowCodec, Sorted, Sorter};

use super::{Effect, MirrorOutput, columns_at, length, require_keys, split_length};

/// How much to spend on keeping only each key's leader, which spares the sort most rows of a typical table.
const LEADERS_MEMORY: usize = 8 << 20;

pub struct Winners {
    layout: Layout,
    key_codec: RowCodec,
    order_codec: RowCodec,
    row_codec: RowCodec,
    /// Each key's greatest record so far. Only when nothing can be retracted may the others be forgotten.
    leaders: Option<HashMap<Vec<u8>, Vec<u8>>>,
    leaders_bytes: usize,
    /// The record being counted, without its sign, and additions less retractions of it.
    tally: (Vec<u8>, i64),
    /// The greatest gained record of the current key.
    offer: Vec<u8>,
    rows: RowBuffer,
    output: MirrorOutput,
}

/// The key and the row of an unsigned record.
fn split(record: &[u8]) -> (&[u8], &[u8]) {
    let (record, row_length) = split_length(record);
    let (record, key_length) = split_length(record);
    (&record[..key_length], &record[record.len() - row_length..])
}

impl Winners {
    pub fn new(layout: &Layout, effect: Effect) -> Result<Self> {
        let fields = layout.schema.fields();
        Ok(Self {
            key_codec: RowCodec::new(layout.key.iter().map(|&column| &fields[column]))?,
            order_codec: RowCodec::new(layout.order_by.iter().map(|&column| &fields[column]))?,
            row_codec: RowCodec::new(fields)?,
            leaders: (effect != Effect::Changes).then(HashMap::new),
            leaders_bytes: 0,
            tally: Default::default(),
            offer: Vec::new(),
            rows: RowBuffer::default(),
            output: MirrorOutput::new(layout, effect),
            layout: layout.clone(),
        })
    }

    /// Settles the record being counted, given the one that follows it.
    fn settle(&mut self, next: Option<&[u8]>) {
        let (record, count) = &self.tally;
        if record.is_empty() {
            return;
        }
        let (key, row) = split(record);
        if *count > 0 {
            self.offer.clone_from(record);
        } else if *count < 0 {
            self.rows.push(&[row]);
            self.output.ops.push(MergeOp::Retract as u8);
        }
        if !self.offer.is_empty() && next.is_none_or(|next| split(next).0 != key) {
            self.rows.push(&[split(&self.offer).1]);
            self.output.ops.push(MergeOp::Offer as u8);
            self.offer.clear();
        }
    }
}

impl Regroup for Winners {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        require_keys(batch, &self.layout.key)?;
        let keys = self.key_codec.encode(&columns_at(batch, &self.layout.key))?;
        let orders = self.order_codec.encode(&columns_at(batch, &self.layout.order_by))?;
        let rows = self.row_codec.encode(&batch.columns()[..self.layout.schema.fields().len()])?;
        let mut record = Vec::new();
        for (index, change) in Changes::of(batch).types()?.into_iter().enumerate() {
            let (key, row) = (keys.row(index), rows.row(index));
            record.clear();
            for piece in [key, orders.row(index), row, &length(key), &length(row)] {
                record.extend_from_slice(piece);
            }
            let Some(leaders) = &mut self.leaders else {
                sorter.push(&[&record, &[u8::from(!change.retracts())]])?;
                continue;
            };
            match leaders.get_mut(key) {
                Some(leader) if *leader < record => leader.clone_from(&record),
                Some(_) => {}
                None => {
                    self.leaders_bytes += key.len() + record.len() + 2 * size_of::<Vec<u8>>();
                    leaders.insert(key.to_vec(), record.clone());
                }
            }
        }
        if self.leaders_bytes > LEADERS_MEMORY { self.flush(sorter) } else { Ok(()) }
    }

    fn flush(&mut self, sorter: &mut Sorter) -> Result<()> {
        self.leaders_bytes = 0;
        self.leaders.iter_mut().flat_map(HashMap::drain).try_for_each(|(_, record)| sorter.push(&[&record, &[1]]))
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.rows.is_full() {
            let Some((adds, record)) = sorted.next_record()?.and_then(<[u8]>::split_last) else {
                self.settle(None);
                self.tally.0.clear();
                break;
            };
            if record != self.tally.0 {
                self.settle(Some(record));
                record.clone_into(&mut self.tally.0);
                self.tally.1 = 0;
            }
            self.tally.1 += if *adds == 1 { 1 } else { -1 };
        }
        if self.rows.is_empty() {
            return Ok(None);
        }
        self.output.finish(self.row_codec.decode(&mut self.rows)?).map(Some)
    }
}
