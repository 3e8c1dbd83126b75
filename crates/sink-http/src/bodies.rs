//! Cuts a batch into request bodies. The cuts depend on the rows alone, so a replay makes the same ones.

use std::mem;

use bytes::Bytes;
use deltatap_format::JsonRows;

use crate::config::Format;

#[derive(Clone, Copy)]
pub(crate) struct Framing {
    pub(crate) format: Format,
    pub(crate) max_rows: u32,
    pub(crate) max_bytes: u64,
}

pub(crate) struct Body {
    /// Counts a batch's requests from 0.
    pub(crate) number: u64,
    pub(crate) bytes: Bytes,
}

pub(crate) struct Bodies {
    framing: Framing,
    /// The next body, without its last byte.
    text: Vec<u8>,
    rows: u32,
    taken: u64,
    row: Vec<u8>,
}

impl Bodies {
    pub(crate) fn new(framing: Framing) -> Self {
        Self { framing, text: Vec::new(), rows: 0, taken: 0, row: Vec::new() }
    }

    /// Adds a row, and returns the body that had no room for it.
    pub(crate) fn push(&mut self, json: &JsonRows, row: usize) -> Option<Body> {
        self.row.clear();
        json.write(row, &mut self.row);
        // A separator goes before the row, and one byte ends the body.
        let size = (self.text.len() + 1 + self.row.len() + 1) as u64;
        let full = if self.rows == self.framing.max_rows || size > self.framing.max_bytes { self.take() } else { None };
        match (self.framing.format, self.rows) {
            (Format::Json, 0) => self.text.push(b'['),
            (Format::Json, _) => self.text.push(b','),
            (Format::Jsonl, 0) => {}
            (Format::Jsonl, _) => self.text.push(b'\n'),
        }
        self.text.extend_from_slice(&self.row);
        self.rows += 1;
        full
    }

    /// Ends the body, if it has rows.
    pub(crate) fn take(&mut self) -> Option<Body> {
        if mem::take(&mut self.rows) == 0 {
            return None;
        }
        self.text.push(if self.framing.format == Format::Json { b']' } else { b'\n' });
        self.taken += 1;
        Some(Body { number: self.taken - 1, bytes: mem::take(&mut self.text).into() })
    }
}
