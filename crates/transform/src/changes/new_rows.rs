//! Keeps the inserts whose version does not also delete their key. The others are updates.

use arrow::array::RecordBatch;
use deltatap_core::{ChangeType, Error, Layout, Result, change::Changes};
use deltatap_sort::{Regroup, RowCodec, Sorted, Sorter};

use super::{columns_at, in_order::ChangeRows, length, require_keys, split_length};

pub struct NewRows {
    key: Vec<usize>,
    key_codec: RowCodec,
    /// The version and key that were last deleted, and how many of those rows no insert has answered.
    deleted: (Vec<u8>, u64),
    output: ChangeRows,
}

impl NewRows {
    /// The layout's schema ends with the change columns.
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self {
            key: layout.key.clone(),
            key_codec: RowCodec::new(layout.key.iter().map(|&column| &layout.schema.fields()[column]))?,
            deleted: Default::default(),
            output: ChangeRows::new(layout.schema.clone())?,
        })
    }
}

impl Regroup for NewRows {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        require_keys(&super::only(batch, &[ChangeType::Insert])?, &self.key)?;
        let (changes, rows) = (Changes::of(batch), self.output.encode(batch)?);
        let keys = self.key_codec.encode(&columns_at(batch, &self.key))?;
        for (index, (change, version)) in changes.types()?.into_iter().zip(changes.versions().values()).enumerate() {
            let (key, adds) = (keys.row(index), !change.retracts());
            let row = if adds { rows.row(index) } else { &[] };
            sorter.push(&[&version.to_be_bytes(), key, &[adds.into()], row, &length(key)])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.output.is_full()
            && let Some(record) = sorted.next_record()?
        {
            let (record, key_length) = split_length(record);
            let (group, rest) = record.split_at(size_of::<i64>() + key_length);
            let (deleted, unanswered) = &mut self.deleted;
            match (rest[0] == 1, group == deleted) {
                (false, true) => *unanswered += 1,
                (false, false) => self.deleted = (group.to_vec(), 1),
                (true, true) => *unanswered = unanswered.checked_sub(1).ok_or_else(ambiguous)?,
                (true, false) => {
                    let version = group.first_chunk().expect("a record starts with its version");
                    self.output.push(*version, ChangeType::Insert, &rest[1..]);
                }
            }
        }
        self.output.take_batch()
    }
}

fn ambiguous() -> Error {
    Error::data("a key lost some rows and gained more, so there is no telling which of them are new")
        .among_rows()
        .help("choose a `key` that no two rows share")
}
