//! Finds what commits changed when they only say which files they rewrote: a row that was both removed and added in
//! one version did not change.

use std::sync::Arc;

use arrow::{
    array::{RecordBatch, StringArray},
    datatypes::SchemaRef,
};
use deltatap_core::{ChangeType, Result, Rows, Scan, change::Changes};
use deltatap_sort::{Regroup, RowBuffer, RowCodec, SORT_MEMORY, Sorted, Sorter, regroup};

use super::{FileRead, Projection, invalid_text::set_apart, read_marked};

/// The change rows that are left of `reads`, by version. Rows are compared in every column, in use or not.
pub(crate) fn difference(reads: Vec<FileRead>, projection: &Projection) -> Result<Rows> {
    let in_use = &projection.scan.columns;
    let unused = (0..projection.shape.fields.len()).filter(|index| !in_use.contains(index));
    let columns = in_use.iter().copied().chain(unused).collect();
    let scan = Scan { columns, predicate: projection.scan.predicate.clone(), ..Scan::default() };
    let wide =
        Arc::new(Projection::with_exact(projection.table.clone(), projection.shape.clone(), scan, in_use.len())?);
    let (data, change) = wide.schema.fields().split_at(wide.scan.columns.len());
    let job = Difference {
        kept: RowCodec::new(change[1..].iter().chain(&data[..in_use.len()]))?,
        others: RowCodec::new(&data[in_use.len()..])?,
        width: in_use.len(),
        schema: projection.schema.clone(),
        current: (Vec::new(), 0),
        owed: (Vec::new(), 0),
    };
    // Half, because the rows usually go on into another sort.
    Ok(set_apart(regroup(read_marked(reads, wide.clone()), job, SORT_MEMORY / 2), wide))
}

/// A record is the `kept` columns, the `others`, the length of the former, and whether the row was added.
struct Difference {
    /// The version, its time and the columns in use.
    kept: RowCodec,
    others: RowCodec,
    width: usize,
    schema: SchemaRef,
    /// The row being counted, and how many more times it was added than removed.
    current: (Vec<u8>, i64),
    /// A counted row, and the copies of it that are still to go out.
    owed: (Vec<u8>, i64),
}

impl Regroup for Difference {
    fn encode(&mut self, batch: &RecordBatch, sorter: &mut Sorter) -> Result<()> {
        let (data, change) = batch.columns().split_at(batch.num_columns() - 3);
        let kept = self.kept.encode(&[&change[1..], &data[..self.width]].concat())?;
        let others = self.others.encode(&data[self.width..])?;
        for (row, change) in Changes::of(batch).types()?.into_iter().enumerate() {
            let length = (kept.row(row).len() as u32).to_le_bytes();
            sorter.push(&[kept.row(row), others.row(row), &length, &[u8::from(!change.retracts())]])?;
        }
        Ok(())
    }

    fn decode(&mut self, sorted: &mut Sorted) -> Result<Option<RecordBatch>> {
        let (mut rows, mut changes) = (RowBuffer::default(), Vec::new());
        while !rows.is_full() {
            let (row, copies) = &mut self.owed;
            if *copies != 0 {
                let (row, length) = row.split_last_chunk().expect("a record ends in a length");
                rows.push(&[&row[..u32::from_le_bytes(*length) as usize]]);
                changes.push(if *copies > 0 { ChangeType::Insert } else { ChangeType::Delete }.as_str());
                *copies -= copies.signum();
                continue;
            }
            match sorted.next_record()?.and_then(<[u8]>::split_last) {
                Some((&added, row)) => {
                    if row != self.current.0 {
                        std::mem::swap(&mut self.current, &mut self.owed);
                        row.clone_into(&mut self.current.0);
                    }
                    self.current.1 += if added == 1 { 1 } else { -1 };
                }
                None if self.current.1 != 0 => std::mem::swap(&mut self.current, &mut self.owed),
                None => break,
            }
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let mut columns = self.kept.decode(&mut rows)?;
        columns.rotate_left(2);
        columns.insert(self.width, Arc::new(StringArray::from(changes)));
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}
