//! Holds records in memory, and sorts them there.
//!
//! Comparing whole records is slow, and most of their leading bytes are the same in all of them. So the sort finds the
//! first eight positions at which records differ, and gathers each record's bytes at those positions into one number.
//! It sorts by that number, and looks further only at records that tie.

use deltatap_core::{Error, Result};

/// A buffer that grows past this many bytes reserves all of its memory at once.
const SMALL_BUFFER: usize = 1 << 20;
/// How many bytes are searched at a time for those that vary.
const WINDOW: usize = 64;
/// Records that still tie after this many searches are simply compared.
const MOST_WINDOWS: usize = 4;
/// Up to this many records are simply compared.
const FEW_RECORDS: usize = 16;

#[derive(Default)]
pub(crate) struct RecordBuffer {
    bytes: Vec<u8>,
    spans: Vec<RecordSpan>,
}

/// Where one record lies in the buffer.
#[derive(Clone, Copy)]
struct RecordSpan {
    /// The eight bytes that the current round of the sort compares.
    sort_key: u64,
    start: u32,
    len: u32,
}

impl RecordBuffer {
    /// Adds one record. The caller empties the buffer when its [`memory`](Self::memory) reaches about `limit`.
    #[inline]
    pub(crate) fn push(&mut self, pieces: &[&[u8]], limit: usize) -> Result<()> {
        let Self { bytes, spans } = self;
        let start = bytes.len();
        if start > SMALL_BUFFER && bytes.capacity() < limit {
            // Growing by doubling would hold the old and the new allocation at once. Reserved pages take no memory
            // until they are written.
            bytes.reserve_exact(limit + SMALL_BUFFER - start);
            spans.reserve_exact(spans.len() * (limit / start));
        }
        // Some processors take hundreds of cycles to copy nothing from a dangling pointer.
        pieces.iter().filter(|piece| !piece.is_empty()).for_each(|piece| bytes.extend_from_slice(piece));
        let len = u32::try_from(bytes.len() - start).map_err(|_| Error::data("a row is larger than 4 GiB"))?;
        spans.push(RecordSpan { sort_key: 0, start: start as u32, len });
        Ok(())
    }

    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.bytes.len() + self.spans.len() * size_of::<RecordSpan>()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&[u8]> {
        self.spans.get(index).map(|span| span.record(&self.bytes))
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }

    pub(crate) fn sort(&mut self) {
        // Padding, because the last record's window reaches past its end.
        self.bytes.extend_from_slice(&[0; WINDOW]);
        sort(&mut self.spans, &self.bytes, 0, MOST_WINDOWS);
    }
}

impl RecordSpan {
    #[inline]
    fn record<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start as usize..][..self.len as usize]
    }

    fn window<'a>(&self, bytes: &'a [u8], from: usize) -> &'a [u8; WINDOW] {
        bytes[self.start as usize + from..].first_chunk().expect("the bytes are padded")
    }
}

/// Sorts records that share their first `from` bytes.
fn sort(spans: &mut [RecordSpan], bytes: &[u8], from: usize, windows_left: usize) {
    let shortest = spans.iter().map(|span| span.len as usize).min().unwrap_or(0);
    if spans.len() <= FEW_RECORDS || shortest <= from || windows_left == 0 {
        return spans.sort_unstable_by(|a, b| a.record(bytes).cmp(b.record(bytes)));
    }
    let first = spans[0].window(bytes, from);
    let mut varies = [0; WINDOW];
    for window in spans.iter().map(|span| span.window(bytes, from)) {
        (0..WINDOW).for_each(|at| varies[at] |= window[at] ^ first[at]);
    }
    let width = WINDOW.min(shortest - from);
    let mut varying = (0..width).filter(|&at| varies[at] != 0);
    // If fewer than eight positions vary, the first one is repeated. That does not change the order.
    let filler = varying.clone().next().unwrap_or(0);
    let positions: [usize; 8] = std::array::from_fn(|_| varying.next().unwrap_or(filler));
    for span in spans.iter_mut() {
        let window = span.window(bytes, from);
        span.sort_key = u64::from_be_bytes(positions.map(|at| window[at % WINDOW]));
    }
    spans.sort_unstable_by_key(|span| span.sort_key);
    let settled = from + varying.next().unwrap_or(width);
    for ties in spans.chunk_by_mut(|a, b| a.sort_key == b.sort_key).filter(|ties| ties.len() > 1) {
        sort(ties, bytes, settled, windows_left - 1);
    }
}
