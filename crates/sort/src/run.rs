//! Records in memory, and how they are sorted there.
//!
//! Comparing records themselves is slow, and most of their leading bytes are the same in all. So the first eight bytes
//! that do vary are gathered into a number, and only records that tie on it are looked at again.

use deltatap_core::{Error, Result};

const SMALL_RUN: usize = 1 << 20;
/// How many bytes are searched at a time for those that vary.
const WINDOW: usize = 64;
const MOST_WINDOWS: usize = 4;
/// Up to this many records are simply compared.
const FEW: usize = 16;

#[derive(Default)]
pub(crate) struct Run {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    digits: u64,
    start: u32,
    len: u32,
}

impl Run {
    /// `limit` is about the most [`memory`](Self::memory) that the run will be left to take.
    #[inline]
    pub(crate) fn push(&mut self, pieces: &[&[u8]], limit: usize) -> Result<()> {
        let Self { bytes, entries } = self;
        let start = bytes.len();
        if start > SMALL_RUN && bytes.capacity() < limit {
            // Doubling would hold each size beside the next. What is reserved takes no memory until it is written.
            bytes.reserve_exact(limit + SMALL_RUN - start);
            entries.reserve_exact(entries.len() * (limit / start));
        }
        // Some processors take hundreds of cycles to copy nothing from a dangling pointer.
        pieces.iter().filter(|piece| !piece.is_empty()).for_each(|piece| bytes.extend_from_slice(piece));
        let len = u32::try_from(bytes.len() - start).map_err(|_| Error::data("a row is larger than 4 GiB"))?;
        entries.push(Entry { digits: 0, start: start as u32, len });
        Ok(())
    }

    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&[u8]> {
        self.entries.get(index).map(|entry| entry.record(&self.bytes))
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }

    pub(crate) fn sort(&mut self) {
        // The last record's window reaches past its end.
        self.bytes.extend_from_slice(&[0; WINDOW]);
        sort(&mut self.entries, &self.bytes, 0, MOST_WINDOWS);
    }
}

impl Entry {
    #[inline]
    fn record<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start as usize..][..self.len as usize]
    }

    fn window<'a>(&self, bytes: &'a [u8], from: usize) -> &'a [u8; WINDOW] {
        bytes[self.start as usize + from..].first_chunk().expect("the bytes are padded")
    }
}

/// Sorts records that share their first `from` bytes.
fn sort(entries: &mut [Entry], bytes: &[u8], from: usize, windows_left: usize) {
    let shortest = entries.iter().map(|entry| entry.len as usize).min().unwrap_or(0);
    if entries.len() <= FEW || shortest <= from || windows_left == 0 {
        return entries.sort_unstable_by(|a, b| a.record(bytes).cmp(b.record(bytes)));
    }
    let (first, mut varies) = (entries[0].window(bytes, from), [0; WINDOW]);
    for window in entries.iter().map(|entry| entry.window(bytes, from)) {
        (0..WINDOW).for_each(|at| varies[at] |= window[at] ^ first[at]);
    }
    let width = WINDOW.min(shortest - from);
    let mut varying = (0..width).filter(|&at| varies[at] != 0);
    // Repeating the first place where there are too few changes no order.
    let filler = varying.clone().next().unwrap_or(0);
    let places: [usize; 8] = std::array::from_fn(|_| varying.next().unwrap_or(filler));
    for entry in entries.iter_mut() {
        let window = entry.window(bytes, from);
        entry.digits = u64::from_be_bytes(places.map(|at| window[at % WINDOW]));
    }
    entries.sort_unstable_by_key(|entry| entry.digits);
    let settled = from + varying.next().unwrap_or(width);
    for ties in entries.chunk_by_mut(|a, b| a.digits == b.digits).filter(|ties| ties.len() > 1) {
        sort(ties, bytes, settled, windows_left - 1);
    }
}
