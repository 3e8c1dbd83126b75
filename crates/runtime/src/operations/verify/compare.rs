//! Compares two sets of rows in bounded memory. It sorts both together by key, and walks through the result once.
//!
//! Each row becomes one sort record: its key, its side, a digest of each column, the key as text, and the key's length.

use std::hash::{DefaultHasher, Hasher};

use arrow::array::{ArrayRef, RecordBatch};
use deltatap_core::{Layout, Result, Rows, StoredRows, tasks::blocking};
use deltatap_format::JsonValues;
use deltatap_sort::{RowCodec, Sorted, Sorter};
use futures::TryStreamExt;
use serde::Serialize;

/// Less than other sorts have, because several streams are verified at once.
const MEMORY: usize = 16 << 20;
const EXAMPLES: usize = 10;
const LONGEST_SHOWN: usize = 200;
const DIGEST_BYTES: usize = 8;

#[derive(Debug, Default, Serialize)]
pub struct RowComparison {
    pub source_rows: u64,
    pub target_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// The first few keys that do not match.
    pub examples: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub key: String,
    pub problem: Mismatch,
    /// Those whose values differ.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mismatch {
    /// Only the source has the row.
    Missing,
    /// Only the target has it.
    Extra,
    Different,
}

/// The source's record of a key sorts first.
#[derive(Clone, Copy)]
enum Side {
    Source,
    Target,
}

/// The columns `left_out` count as equal.
pub(super) async fn compare(
    layout: &Layout,
    left_out: Vec<usize>,
    mut expected: Rows,
    stored: StoredRows,
) -> Result<RowComparison> {
    let StoredRows { mut rows, mut to_stored_form } = stored;
    let width = layout.schema.fields().len();
    let mut records = DigestSorter { layout: layout.clone(), left_out, sorter: Sorter::new(MEMORY) };
    while let Some(batch) = rows.try_next().await? {
        records = blocking(move || records.push(Side::Target, &batch, &batch.columns()[width..])).await?;
    }
    // This ends the target's transaction. An open one would keep the database from vacuuming.
    drop(rows);
    while let Some(batch) = expected.try_next().await? {
        (records, to_stored_form) = blocking(move || {
            let key = batch.project(&records.layout.key)?;
            Ok((records.push(Side::Source, &to_stored_form(&batch)?, key.columns())?, to_stored_form))
        })
        .await?;
    }
    blocking(move || walk(&records.layout, records.sorter.finish()?)).await
}

struct DigestSorter {
    layout: Layout,
    left_out: Vec<usize>,
    sorter: Sorter,
}

impl DigestSorter {
    fn push(mut self, side: Side, rows: &RecordBatch, shown_key: &[ArrayRef]) -> Result<Self> {
        let Layout { schema, key, .. } = &self.layout;
        let encode = |column: usize| {
            RowCodec::new([&rows.schema_ref().fields()[column]])?.encode(&rows.columns()[column..=column])
        };
        let columns = (0..schema.fields().len()).map(encode).collect::<Result<Vec<_>>>()?;
        let shown_key = shown_key.iter().map(|column| JsonValues::new(column)).collect::<Result<Vec<_>>>()?;
        let mut record = Vec::new();
        for row in 0..rows.num_rows() {
            record.clear();
            key.iter().for_each(|&column| record.extend_from_slice(columns[column].row(row)));
            let key_length = record.len() as u32;
            record.push(side as u8);
            for (index, column) in columns.iter().enumerate() {
                let mut digest = DefaultHasher::new();
                digest.write(if self.left_out.contains(&index) { &[] } else { column.row(row) });
                record.extend_from_slice(&digest.finish().to_le_bytes());
            }
            for (n, (&column, values)) in key.iter().zip(&shown_key).enumerate() {
                let name = [if n > 0 { ", " } else { "" }, schema.field(column).name(), "="];
                name.iter().for_each(|piece| record.extend_from_slice(piece.as_bytes()));
                let limit = record.len() + LONGEST_SHOWN;
                values.write_text(row, &mut record);
                record.truncate(limit);
            }
            self.sorter.push(&[&record, &key_length.to_le_bytes()])?;
        }
        Ok(self)
    }
}

struct RowDigest<'a> {
    key: &'a [u8],
    is_source: bool,
    digests: &'a [[u8; DIGEST_BYTES]],
    shown_key: &'a [u8],
}

impl<'a> RowDigest<'a> {
    fn read(record: &'a [u8], width: usize) -> Self {
        let (record, key_length) = record.split_last_chunk().expect("a record ends in a length");
        let (key, rest) = record.split_at(u32::from_le_bytes(*key_length) as usize);
        let (digests, shown_key) = rest[1..].split_at(width * DIGEST_BYTES);
        Self { key, is_source: rest[0] == Side::Source as u8, digests: digests.as_chunks().0, shown_key }
    }
}

fn walk(layout: &Layout, mut sorted: Sorted) -> Result<RowComparison> {
    let fields = layout.schema.fields();
    let mut found = RowComparison::default();
    // The previous record if it was the source's, since the next may be the target's for the same key. Else empty.
    let mut waiting = Vec::new();
    loop {
        let bytes = sorted.next_record()?;
        let wanted = (!waiting.is_empty()).then(|| RowDigest::read(&waiting, fields.len()));
        let next = bytes.map(|bytes| RowDigest::read(bytes, fields.len()));
        match (wanted, next.as_ref().filter(|next| !next.is_source)) {
            (Some(wanted), Some(held)) if wanted.key == held.key => {
                let differing = (0..fields.len()).filter(|&column| wanted.digests[column] != held.digests[column]);
                let columns: Vec<_> = differing.map(|column| fields[column].name().clone()).collect();
                if !columns.is_empty() {
                    found.note(Mismatch::Different, &wanted, columns);
                }
            }
            (wanted, held) => {
                wanted.inspect(|wanted| found.note(Mismatch::Missing, wanted, Vec::new()));
                held.inspect(|held| found.note(Mismatch::Extra, held, Vec::new()));
            }
        }
        waiting.clear();
        match bytes.zip(next) {
            Some((bytes, RowDigest { is_source: true, .. })) => {
                found.source_rows += 1;
                waiting.extend_from_slice(bytes);
            }
            Some(_) => found.target_rows += 1,
            None => return Ok(found),
        }
    }
}

impl RowComparison {
    pub fn is_equal(&self) -> bool {
        self.examples.is_empty()
    }

    fn note(&mut self, problem: Mismatch, record: &RowDigest<'_>, columns: Vec<String>) {
        *match problem {
            Mismatch::Missing => &mut self.missing,
            Mismatch::Extra => &mut self.extra,
            Mismatch::Different => &mut self.different,
        } += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(Difference { key: String::from_utf8_lossy(record.shown_key).into(), problem, columns });
        }
    }
}
