//! Finds what commits changed when they say only which files they rewrote.
//!
//! A row that one version both removed and added did not change. If a file with the rows `a, b, b` is replaced by one
//! with `a, b, c`, the changes are a delete of `b` and an insert of `c`. Sorting brings equal rows together.

use std::sync::Arc;

use arrow::{
    array::{RecordBatch, StringArray},
    datatypes::SchemaRef,
};
use deltatap_core::{ChangeType, Result, Rows, Scan, change::Changes};
use deltatap_sort::{Regroup, RowBuffer, RowCodec, SORT_MEMORY, Sorted, Sorter, regroup};

use super::{
    file::FileRead,
    projection::Projection,
    rows::{read_marked, set_apart_marked},
};

/// The rows of `reads` that really changed, by version. Rows are compared in every column, in use or not.
pub(crate) fn difference(reads: Vec<FileRead>, projection: &Projection) -> Result<Rows> {
    let in_use = &projection.scan.columns;
    let unused = (0..projection.table_schema.fields.len()).filter(|index| !in_use.contains(index));
    let columns = in_use.iter().copied().chain(unused).collect();
    let scan = Scan { columns, predicate: projection.scan.predicate.clone(), ..Scan::default() };
    let wide = Arc::new(Projection::with_exact(
        projection.table.clone(),
        projection.table_schema.clone(),
        scan,
        in_use.len(),
    )?);
    let (data, change) = wide.schema.fields().split_at(wide.scan.columns.len());
    let job = Difference {
        output: RowCodec::new(change[1..].iter().chain(&data[..in_use.len()]))?,
        others: RowCodec::new(&data[in_use.len()..])?,
        width: in_use.len(),
        schema: projection.schema.clone(),
        current: CountedRow::default(),
        owed: CountedRow::default(),
    };
    // This sort gets half the memory, because the rows usually go on into another sort.
    Ok(set_apart_marked(regroup(read_marked(reads, wide.clone()), job, SORT_MEMORY / 2), wide))
}

/// A sorted record holds the `output` columns, the `others`, the length of the `output` columns, and whether the row
/// was added.
struct Difference {
    /// The version, its time and the columns in use.
    output: RowCodec,
    /// The columns that are only compared.
    others: RowCodec,
    /// How many columns are in use.
    width: usize,
    schema: SchemaRef,
    /// The row that is being counted.
    current: CountedRow,
    /// The row before it, whose count falls to 0 as its copies go out.
    owed: CountedRow,
}

#[derive(Default)]
struct CountedRow {
    record: Vec<u8>,
    /// How many more times the row was added than removed.
    copies: i64,
}

impl Regroup for Difference {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let (data, change) = batch.columns().split_at(batch.num_columns() - 3);
        let output = self.output.encode(&[&change[1..], &data[..self.width]].concat())?;
        let others = self.others.encode(&data[self.width..])?;
        for (row, change) in Changes::of(batch).types()?.into_iter().enumerate() {
            let length = (output.row(row).len() as u32).to_le_bytes();
            sorter.push(&[output.row(row), others.row(row), &length, &[u8::from(!change.retracts())]])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        let mut rows = RowBuffer::default();
        let mut changes = Vec::new();
        while !rows.is_full() {
            let CountedRow { record, copies } = &mut self.owed;
            if *copies != 0 {
                let (row, length) = record.split_last_chunk().expect("a record ends in a length");
                rows.push(&[&row[..u32::from_le_bytes(*length) as usize]]);
                changes.push(if *copies > 0 { ChangeType::Insert } else { ChangeType::Delete }.as_str());
                *copies -= copies.signum();
                continue;
            }
            match sorted.next_record()?.and_then(<[u8]>::split_last) {
                Some((&added, row)) => {
                    if row != self.current.record {
                        std::mem::swap(&mut self.current, &mut self.owed);
                        row.clone_into(&mut self.current.record);
                    }
                    self.current.copies += if added == 1 { 1 } else { -1 };
                }
                None if self.current.copies != 0 => std::mem::swap(&mut self.current, &mut self.owed),
                None => break,
            }
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let mut columns = self.output.decode(&mut rows)?;
        columns.rotate_left(2);
        columns.insert(self.width, Arc::new(StringArray::from(changes)));
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}
