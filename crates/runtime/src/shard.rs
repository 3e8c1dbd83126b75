//! Splits the tables of a pipeline between several processes.
//!
//! Invariant: every table has exactly one owner, and the processes agree on it without talking to each other.

use std::str::FromStr;

use crate::naming::fingerprint;

const MOST_SHARDS: u32 = 1024;

/// One of several processes that split the tables between them. All the sinks of a table go to the same one, where
/// they share polls and downloads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: u32,
    pub(crate) count: u32,
}

impl Shard {
    /// A process that has every table.
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// A table goes to the shard that hashes highest with it, so a change of `count` moves as few as it can. Shards
    /// of different releases must agree on this.
    pub fn owns(self, pipeline: &str, table: &str) -> bool {
        let table = table.to_lowercase();
        (0..self.count).max_by_key(|shard| fingerprint(&(pipeline, &table, shard))) == Some(self.index)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((index, count)) if index < count && count <= MOST_SHARDS => Ok(Self { index, count }),
            _ => Err(format!("expected I/N with I from 0 to N-1 and N up to {MOST_SHARDS}, such as 0/3")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_has_one_owner_and_moves_only_to_a_new_shard() {
        let owner = |table: u32, count| {
            let owners: Vec<_> =
                (0..count).filter(|&index| Shard { index, count }.owns("p", &table.to_string())).collect();
            assert_eq!(owners.len(), 1);
            owners[0]
        };
        let moved: Vec<_> = (0..300).filter(|&table| owner(table, 2) != owner(table, 3)).collect();
        assert!((70..130).contains(&moved.len()) && moved.iter().all(|&table| owner(table, 3) == 2));
    }
}
