//! Applies a set of row positions, such as a deletion vector, to some consecutive rows of a file.

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use roaring::RoaringTreemap;

/// Which of the `count` rows from the position `first` on are among `positions`.
pub fn marked(positions: &RoaringTreemap, first: u64, count: usize) -> BooleanArray {
    let mut marks = BooleanBufferBuilder::new(count);
    marks.append_n(count, false);
    let mut positions = positions.iter();
    positions.advance_to(first);
    positions
        .map(|position| (position - first) as usize)
        .take_while(|&row| row < count)
        .for_each(|row| marks.set_bit(row, true));
    marks.finish().into()
}
