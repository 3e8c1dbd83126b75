//! Groups rows without sorting them.

use ahash::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

use crate::{Encoded, RowBuffer};

/// Numbers distinct keys from 0, in the order in which they first come.
#[derive(Default)]
pub struct Numbering {
    numbers: HashTable<u32>,
    hasher: RandomState,
    keys: RowBuffer,
}

impl Numbering {
    /// The number of each of the first `rows` keys.
    pub fn assign(&mut self, keys: &Encoded, rows: usize) -> Vec<u32> {
        let Self { numbers, hasher, keys: known } = self;
        let number = |row| {
            let (key, stored) = (keys.row(row), |number: &u32| known.row(*number as usize));
            match numbers.entry(hasher.hash_one(key), |n| stored(n) == key, |n| hasher.hash_one(stored(n))) {
                Entry::Occupied(found) => *found.get(),
                Entry::Vacant(place) => {
                    known.push(&[key]);
                    *place.insert(known.len() as u32 - 1).get()
                }
            }
        };
        (0..rows).map(number).collect()
    }

    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.numbers.find(self.hasher.hash_one(key), |number| self.key(*number as usize) == key).copied()
    }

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
