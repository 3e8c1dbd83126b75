//! Copying and searching many short pieces of one buffer.

use std::ops::Range;

use arrow::array::StringArray;

pub(crate) const BLOCK: usize = 32;

/// Appends part of `source`. Copying a whole block and dropping the excess is quicker than a call to `memcpy`.
#[inline]
pub fn append(source: &[u8], part: Range<usize>, out: &mut Vec<u8>) {
    match source[part.start..].first_chunk::<BLOCK>() {
        Some(block) if part.len() <= BLOCK => {
            let end = out.len() + part.len();
            out.extend_from_slice(block);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&source[part]),
    }
}

/// Whether any byte passes `test`. It does not stop at the first match, because the compiler can then vectorise the
/// loop, and most text has no match anyway.
#[inline]
pub(crate) fn contains(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(false, |found, &byte| found | test(byte))
}

/// The bytes of all the values together.
pub(crate) fn all_of(strings: &StringArray) -> &[u8] {
    let offsets = strings.offsets();
    &strings.values()[offsets[0] as usize..offsets[offsets.len() - 1] as usize]
}
