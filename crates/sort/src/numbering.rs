//! Groups rows without sorting them.

use ahash::RandomState;
use hashbrown::HashTable;

use crate::{Encoded, RowBuffer, compare};

/// Numbers distinct keys from 0, in the order in which they first come.
#[derive(Default)]
pub struct Numbering {
    numbers: HashTable<u32>,
    hasher: RandomState,
    keys: RowBuffer,
}

impl Numbering {
    /// Returns the number of each of the first `rows` keys. A new key gets the next number.
    pub fn assign(&mut self, keys: &Encoded, rows: usize) -> Vec<u32> {
        // Looking all keys up first lets the processor wait for several cache misses at once.
        let hashes: Vec<_> = (0..rows).map(|row| self.hash(keys.row(row))).collect();
        let likely = |hash: &u64| self.numbers.find(*hash, |_| true).copied();
        let likely: Vec<_> = hashes.iter().map(likely).collect();
        let number = |(row, likely): (usize, Option<u32>)| match likely {
            Some(number) if self.is_number_of(number, keys.row(row)) => number,
            _ => self.find(keys.row(row)).unwrap_or_else(|| self.add(keys.row(row))),
        };
        likely.into_iter().enumerate().map(number).collect()
    }

    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.numbers.find(self.hash(key), |&number| self.is_number_of(number, key)).copied()
    }

    fn add(&mut self, key: &[u8]) -> u32 {
        let number = self.count() as u32;
        let hash = self.hash(key);
        self.keys.push(&[key]);
        self.numbers.insert_unique(hash, number, |&number| self.hasher.hash_one(self.keys.row(number as usize)));
        number
    }

    fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    fn is_number_of(&self, number: u32, key: &[u8]) -> bool {
        compare(self.key(number as usize), key).is_eq()
    }

    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        self.keys.row(number)
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// About how many bytes it holds.
    pub fn memory(&self) -> usize {
        self.keys.memory() + self.numbers.allocation_size()
    }
}
