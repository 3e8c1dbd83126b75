//! Pairs what one version retracts and adds under one key, after `where` and `select` have had their say.
//!
//! A row that only leaves is a `delete`, and one that only enters an `insert`. Two that differ are an update, whose
//! images come out next to each other. Two that are equal are dropped.

use arrow::array::RecordBatch;
use deltatap_core::{ChangeType, Layout, Result, change::Changes};
use deltatap_sort::{Regroup, RowCodec, Sorted, Sorter};

use super::{columns_at, in_order::ChangeRows, length, split_length};

pub struct Pair {
    key: Vec<usize>,
    key_codec: RowCodec,
    /// The record of a retraction that the next record may answer. Empty if there is none.
    waiting: Vec<u8>,
    output: ChangeRows,
}

struct Record<'a> {
    version: [u8; 8],
    key: &'a [u8],
    adds: bool,
    row: &'a [u8],
}

impl<'a> Record<'a> {
    fn read(record: &'a [u8]) -> Self {
        let (record, key_length) = split_length(record);
        let (version, record) = record.split_first_chunk().expect("a record starts with its version");
        Self {
            version: *version,
            key: &record[..key_length],
            adds: record[key_length] == 1,
            row: &record[key_length + 1..],
        }
    }
}

impl Pair {
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self {
            key: layout.key.clone(),
            key_codec: RowCodec::new(layout.key.iter().map(|&column| &layout.schema.fields()[column]))?,
            waiting: Vec::new(),
            output: ChangeRows::new(layout.schema.clone())?,
        })
    }
}

impl Regroup for Pair {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let (changes, rows) = (Changes::of(batch), self.output.encode(batch)?);
        let keys = self.key_codec.encode(&columns_at(batch, &self.key))?;
        for (row, (change, version)) in changes.types()?.into_iter().zip(changes.versions().values()).enumerate() {
            let (key, adds) = (keys.row(row), u8::from(!change.retracts()));
            sorter.push(&[&version.to_be_bytes(), key, &[adds], rows.row(row), &length(key)])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.output.is_full() {
            let bytes = sorted.next_record()?;
            let before = (!self.waiting.is_empty()).then(|| Record::read(&self.waiting));
            match (before, bytes.map(Record::read)) {
                (Some(old), Some(new)) if new.adds && (old.version, old.key) == (new.version, new.key) => {
                    if old.row != new.row {
                        self.output.push(old.version, ChangeType::UpdatePreimage, old.row);
                        self.output.push(new.version, ChangeType::UpdatePostimage, new.row);
                    }
                }
                (old, new) => {
                    if let Some(old) = old {
                        self.output.push(old.version, ChangeType::Delete, old.row);
                    }
                    if let Some(new) = new.filter(|new| new.adds) {
                        self.output.push(new.version, ChangeType::Insert, new.row);
                    }
                }
            }
            self.waiting.clear();
            let Some(bytes) = bytes else { break };
            if !Record::read(bytes).adds {
                self.waiting.extend_from_slice(bytes);
            }
        }
        self.output.take_batch()
    }
}
