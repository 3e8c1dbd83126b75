//! Nets any number of versions down to one operation per key.
//!
//! Records sort by key, then version, then retractions before additions. So the order of files and rows never matters.

use arrow::array::{RecordBatch, new_null_array};
use deltatap_core::{Error, Layout, MergeOp, Result, change::Changes};
use deltatap_sort::{Regroup, RowBuffer, RowCodec, Sorted, Sorter, compare};

use super::{Effect, MirrorOutput, columns_at, length, require_keys, split_length};

pub struct Net {
    layout: Layout,
    effect: Effect,
    /// The columns outside the key.
    rest: Vec<usize>,
    key_codec: RowCodec,
    rest_codec: RowCodec,
    /// Reads a key followed by the rest.
    row_codec: RowCodec,
    null_rest: Vec<u8>,
    current: History,
    rows: RowBuffer,
    output: MirrorOutput,
}

/// What has happened to one key so far.
#[derive(Default)]
struct History {
    /// Empty before the first record.
    key: Vec<u8>,
    /// Whether its first change was a retraction, which shows that the mirror had it.
    was_live: bool,
    is_live: bool,
    rest: Vec<u8>,
}

impl Net {
    pub fn new(layout: &Layout, effect: Effect) -> Result<Self> {
        let fields = layout.schema.fields();
        let rest: Vec<_> = (0..fields.len()).filter(|column| !layout.key.contains(column)).collect();
        let rest_codec = RowCodec::new(rest.iter().map(|&column| &fields[column]))?;
        let nulls: Vec<_> = rest.iter().map(|&column| new_null_array(fields[column].data_type(), 1)).collect();
        Ok(Self {
            key_codec: RowCodec::new(layout.key.iter().map(|&column| &fields[column]))?,
            row_codec: RowCodec::new(layout.key.iter().chain(&rest).map(|&column| &fields[column]))?,
            null_rest: rest_codec.encode(&nulls)?.row(0).to_vec(),
            output: MirrorOutput::new(layout, effect),
            layout: layout.clone(),
            current: History::default(),
            rows: RowBuffer::default(),
            effect,
            rest,
            rest_codec,
        })
    }

    fn end_key(&mut self) {
        let History { key, was_live, is_live, rest } = &mut self.current;
        if key.is_empty() {
            return;
        }
        let op = match (*was_live || self.effect == Effect::Upserts, *is_live) {
            (false, true) => MergeOp::Insert,
            (true, true) => MergeOp::Upsert,
            (true, false) => MergeOp::Delete,
            (false, false) => MergeOp::ExpectAbsent,
        };
        self.rows.push(&[key, if *is_live { rest } else { &self.null_rest }]);
        self.output.ops.push(op as u8);
        key.clear();
    }

    fn take_batch(&mut self) -> Result<RecordBatch> {
        let decoded = self.row_codec.decode(&mut self.rows)?;
        let mut columns: Vec<_> = self.layout.key.iter().chain(&self.rest).zip(decoded).collect();
        columns.sort_by_key(|(index, _)| **index);
        self.output.finish(columns.into_iter().map(|(_, column)| column).collect())
    }

    fn repeated_key(&mut self) -> Result<Error> {
        (self.rows, self.output.ops) = Default::default();
        self.end_key();
        Ok(Error::repeated_key(&deltatap_format::describe_key(&self.take_batch()?, &self.layout.key, 0)))
    }
}

impl Regroup for Net {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        require_keys(batch, &self.layout.key)?;
        let changes = Changes::of(batch);
        let keys = self.key_codec.encode(&columns_at(batch, &self.layout.key))?;
        let rests = self.rest_codec.encode(&columns_at(batch, &self.rest))?;
        for (row, (change, version)) in changes.types()?.into_iter().zip(changes.versions().values()).enumerate() {
            let step = (*version as u64) << 1 | u64::from(!change.retracts());
            let rest = if change.retracts() { &[] } else { rests.row(row) };
            sorter.push(&[keys.row(row), &step.to_be_bytes(), rest, &length(keys.row(row))])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.rows.is_full() {
            let Some(record) = sorted.next_record()? else {
                self.end_key();
                break;
            };
            let (record, key_length) = split_length(record);
            let (key, record) = record.split_at(key_length);
            let (step, rest) = record.split_first_chunk::<8>().expect("a step follows the key");
            let adds = step[7] & 1 == 1;
            if compare(key, &self.current.key).is_ne() {
                self.end_key();
                self.current.key.extend_from_slice(key);
                self.current.was_live = !adds;
            } else if adds && self.current.is_live {
                return Err(self.repeated_key()?);
            }
            self.current.is_live = adds;
            rest.clone_into(&mut self.current.rest);
        }
        (!self.rows.is_empty()).then(|| self.take_batch()).transpose()
    }
}
