//! Reduces the changes of any number of versions to one operation for each key of a mirror.
//!
//! For example, a key that is inserted and then updated twice gives one `Insert` of its last row.
//!
//! ```text
//! key | version, and in its lowest bit 0 to retract or 1 to add | the other columns, if added | the key's length
//! ```
//!
//! With that sort record a key's changes come in the order in which they happened, whatever the order of the files.

use arrow::array::{RecordBatch, new_null_array};
use deltatap_core::{Error, Layout, MergeOp, Result, change::Changes};
use deltatap_sort::{Regroup, RowBuffer, RowCodec, Sorted, Sorter, compare};

use super::{
    encoding::{ColumnEncoder, length_suffix, split_length_suffix},
    mirror_rows::{MirrorInput, MirrorOutput},
    rows::require_keys,
};

pub struct Net {
    input: MirrorInput,
    key: ColumnEncoder,
    /// The columns outside the key.
    rest: ColumnEncoder,
    /// Decodes a key followed by the rest.
    row_codec: RowCodec,
    /// The rest of a row that has only a key: all nulls, encoded.
    null_rest: Vec<u8>,
    current: KeyState,
    rows: RowBuffer,
    output: MirrorOutput,
}

/// The key whose records are being read, as its changes so far have left it.
#[derive(Default)]
struct KeyState {
    /// Empty while there is no such key.
    key: Vec<u8>,
    /// Whether its first change was a retraction, which shows that the mirror has the key.
    existed_before: bool,
    /// Whether its last change was an addition.
    exists: bool,
    /// The other columns of that addition.
    rest: Vec<u8>,
}

impl Net {
    pub fn new(layout: &Layout, input: MirrorInput) -> Result<Self> {
        let fields = layout.schema.fields();
        let rest: Vec<_> = (0..fields.len()).filter(|column| !layout.key.contains(column)).collect();
        let rest_fields = rest.iter().map(|&column| &fields[column]);
        let nulls: Vec<_> = rest_fields.clone().map(|field| new_null_array(field.data_type(), 1)).collect();
        Ok(Self {
            input,
            key: ColumnEncoder::new(&layout.schema, &layout.key)?,
            rest: ColumnEncoder::new(&layout.schema, &rest)?,
            row_codec: RowCodec::new(layout.key.iter().chain(&rest).map(|&column| &fields[column]))?,
            null_rest: RowCodec::new(rest_fields)?.encode(&nulls)?.row(0).to_vec(),
            current: KeyState::default(),
            rows: RowBuffer::default(),
            output: MirrorOutput::new(layout, input),
        })
    }

    /// Puts out the operation for the current key, if there is one.
    fn end_key(&mut self) {
        let KeyState { key, existed_before, exists, rest } = &mut self.current;
        if key.is_empty() {
            return;
        }
        let may_be_in_mirror = *existed_before || self.input == MirrorInput::Upserts;
        self.output.push_op(match (may_be_in_mirror, *exists) {
            (false, true) => MergeOp::Insert,
            (true, true) => MergeOp::Upsert,
            (true, false) => MergeOp::Delete,
            (false, false) => MergeOp::ExpectAbsent,
        });
        self.rows.push(&[key, if *exists { rest } else { &self.null_rest }]);
        key.clear();
    }

    fn take_batch(&mut self) -> Result<RecordBatch> {
        let decoded = self.row_codec.decode(&mut self.rows)?;
        let mut columns: Vec<_> = self.key.indices().iter().chain(self.rest.indices()).zip(decoded).collect();
        columns.sort_by_key(|(index, _)| **index);
        self.output.finish(columns.into_iter().map(|(_, column)| column).collect())
    }

    /// The error for a second addition of the current key. To show that key, it drops the output so far.
    fn repeated_key(&mut self) -> Result<Error> {
        self.rows = RowBuffer::default();
        self.output.clear();
        self.end_key();
        let row = self.take_batch()?;
        Ok(Error::repeated_key(&deltatap_format::describe_key(&row, self.key.indices(), 0)))
    }
}

impl Regroup for Net {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        require_keys(batch, self.key.indices())?;
        let changes = Changes::of(batch);
        let keys = self.key.encode(batch)?;
        let rests = self.rest.encode(batch)?;
        for (row, (change, version)) in changes.types()?.into_iter().zip(changes.versions().values()).enumerate() {
            let step = (*version as u64) << 1 | u64::from(!change.retracts());
            let rest = if change.retracts() { &[] } else { rests.row(row) };
            sorter.push(&[keys.row(row), &step.to_be_bytes(), rest, &length_suffix(keys.row(row))])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        while !self.rows.is_full() {
            let Some(record) = sorted.next_record()? else {
                self.end_key();
                break;
            };
            let (record, key_length) = split_length_suffix(record);
            let (key, record) = record.split_at(key_length);
            let (step, rest) = record.split_first_chunk::<8>().expect("a step follows the key");
            let adds = step[7] & 1 == 1;
            if compare(key, &self.current.key).is_ne() {
                self.end_key();
                self.current.key.extend_from_slice(key);
                self.current.existed_before = !adds;
            } else if adds && self.current.exists {
                return Err(self.repeated_key()?);
            }
            self.current.exists = adds;
            rest.clone_into(&mut self.current.rest);
        }
        (!self.rows.is_empty()).then(|| self.take_batch()).transpose()
    }
}
