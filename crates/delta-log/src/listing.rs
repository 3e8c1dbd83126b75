//! The commits and whole checkpoints that a log folder holds.

use std::collections::BTreeMap;

use deltatap_core::Result;
use deltatap_storage::{Location, classify};
use futures::TryStreamExt;
use object_store::ObjectMeta;

#[derive(Default)]
pub(crate) struct Listing {
    pub commits: BTreeMap<u64, ObjectMeta>,
    /// The files of one whole checkpoint for each version that has any.
    pub checkpoints: BTreeMap<u64, Vec<ObjectMeta>>,
}

impl Listing {
    /// Lists version `first` and later ones.
    pub(crate) async fn read(folder: &Location, first: u64) -> Result<Self> {
        let offset = folder.join(&format!("{first:020}"))?;
        let mut files = folder.store().list_with_offset(Some(folder.prefix()), offset.prefix());
        let depth = offset.prefix().parts().count();
        let mut listing = Self::default();
        let mut in_parts = BTreeMap::<(u64, usize), Vec<ObjectMeta>>::new();
        while let Some(file) = files.try_next().await.map_err(|error| classify(folder, error))? {
            let name = file.location.filename().unwrap_or_default().to_owned();
            let pieces: Vec<_> = name.split('.').collect();
            let Ok(version) = pieces[0].parse::<u64>() else { continue };
            // Some stores ignore the offset, and subfolders hold commits that were only proposed.
            if pieces[0].len() != 20 || version < first || file.location.parts().count() != depth {
                continue;
            }
            match pieces[1..] {
                ["json"] => drop(listing.commits.insert(version, file)),
                _ if file.size == 0 => {}
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => {
                    listing.checkpoints.insert(version, vec![file]);
                }
                ["checkpoint", _, count, "parquet"] => {
                    in_parts.entry((version, count.parse().unwrap_or(0))).or_default().push(file);
                }
                _ => {}
            }
        }
        for ((version, count), parts) in in_parts {
            if parts.len() == count {
                listing.checkpoints.entry(version).or_insert(parts);
            }
        }
        Ok(listing)
    }

    pub(crate) fn latest(&self) -> Option<u64> {
        self.commits.keys().next_back().max(self.checkpoints.keys().next_back()).copied()
    }

    /// The newest checkpoint at or before `version`.
    pub(crate) fn checkpoint_for(&self, version: u64) -> Option<(u64, &[ObjectMeta])> {
        self.checkpoints.range(..=version).next_back().map(|(version, files)| (*version, files.as_slice()))
    }

    /// The oldest version whose state can be rebuilt.
    pub(crate) fn earliest(&self) -> Option<u64> {
        if self.commits.contains_key(&0) { Some(0) } else { self.checkpoints.keys().next().copied() }
    }
}
