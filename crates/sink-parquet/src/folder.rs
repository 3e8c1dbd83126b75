//! The target folder, with each stream's manifests and staged files under `_deltatap`.
//!
//! Here a `stream` is always a stream's digest, as it appears in file names.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Mutex,
};

use deltatap_core::{Error, Result};
use deltatap_lake::{OWN_FOLDER, objects};
use deltatap_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};

use crate::manifest::{Manifest, NumberedManifest, split_name};

/// Once a stream has twice this many manifests, all but the newest this many are deleted.
const KEPT_MANIFESTS: usize = 10;
const STAGED_FOLDER: &str = "staged";

pub(crate) struct TargetFolder {
    pub(crate) root: Location,
    own_folder: Location,
    /// A data file that [`has_rows`](Self::has_rows) found last time. Asking for it again is cheaper than a listing.
    last_data_file: Mutex<Option<String>>,
}

/// Each stream's newest manifest, by the stream's digest.
pub(crate) type NewestManifests = BTreeMap<String, NumberedManifest>;

impl TargetFolder {
    pub(crate) fn new(root: Location) -> Result<Self> {
        Ok(Self { own_folder: root.join(OWN_FOLDER)?, root, last_data_file: Mutex::default() })
    }

    fn manifest(&self, stream: &str, number: u64) -> Result<Location> {
        self.own_folder.join(&format!("{stream}-{number:020}.json"))
    }

    /// How the paths of a writer's staged files begin. `opened` is the number of the manifest that opened the writer.
    pub(crate) fn staged_prefix(stream: &str, opened: u64) -> String {
        format!("{OWN_FOLDER}/{STAGED_FOLDER}/{stream}-{opened}.")
    }

    pub(crate) async fn newest(&self) -> Result<NewestManifests> {
        let mut numbers = BTreeMap::<String, u64>::new();
        for name in objects::names(&self.own_folder).await? {
            if let Some((stream, number)) = split_name(&name).filter(|_| name.ends_with(".json")) {
                numbers.entry(stream.into()).and_modify(|newest| *newest = number.max(*newest)).or_insert(number);
            }
        }
        let read = |(stream, number): (String, u64)| async move {
            let file = self.manifest(&stream, number)?;
            let json = objects::read(&file).await?;
            let json = json.ok_or_else(|| Error::transient(format!("{file} was removed while it was being read")))?;
            Ok((stream, NumberedManifest { number, manifest: Manifest::parse(&file, &json)? }))
        };
        stream::iter(numbers).map(read).buffered(objects::REQUESTS_IN_FLIGHT).try_collect().await
    }

    pub(crate) async fn has_manifest(&self, stream: &str, number: u64) -> Result<bool> {
        Ok(objects::head(&self.manifest(stream, number)?).await?.is_some())
    }

    /// Creates a manifest, and returns whether it is now the stream's newest. Creating it does not prove that: while
    /// this writer was paused, another may have used the number, gone on, and deleted that manifest as old.
    pub(crate) async fn append(&self, stream: &str, number: u64, manifest: &Manifest) -> Result<bool> {
        if !objects::create(&self.manifest(stream, number)?, manifest.to_json()).await? {
            return Ok(false);
        }
        let mut ours = numbered_files(objects::names(&self.own_folder).await?, stream);
        if ours.iter().any(|(other, name)| *other > number && name.ends_with(".json")) {
            return Ok(false);
        }
        if ours.len() >= 2 * KEPT_MANIFESTS {
            ours.retain(|(other, _)| other + KEPT_MANIFESTS as u64 <= number);
            objects::delete(&self.own_folder, ours.into_iter().map(|(_, name)| name).collect()).await?;
        }
        Ok(true)
    }

    /// Checks that the store honours conditional writes, by trying to create an existing manifest again.
    pub(crate) async fn check_conditional_writes(&self, stream: &str, number: u64, manifest: &Manifest) -> Result<()> {
        objects::check_conditional_writes(&self.manifest(stream, number)?, manifest.to_json()).await
    }

    /// Deletes the files that the stream's earlier writers staged. `opened` is the manifest that opened the current
    /// one.
    pub(crate) async fn remove_abandoned(&self, stream: &str, opened: u64) -> Result<()> {
        let staged = self.own_folder.join(STAGED_FOLDER)?;
        let files = numbered_files(objects::names(&staged).await?, stream).into_iter();
        objects::delete(&staged, files.filter(|(writer, _)| *writer < opened).map(|(_, name)| name).collect()).await
    }

    /// The paths, from the root, of the files that any stream has staged.
    pub(crate) async fn staged_paths(&self) -> Result<HashSet<String>> {
        let names = objects::names(&self.own_folder.join(STAGED_FOLDER)?).await?;
        Ok(names.into_iter().map(|name| format!("{OWN_FOLDER}/{STAGED_FOLDER}/{name}")).collect())
    }

    pub(crate) async fn has_rows(&self) -> Result<bool> {
        let last = self.last_data_file.lock().expect("no panic holds the lock").clone();
        if let Some(path) = last
            && objects::head(&self.root.join(&path)?).await?.is_some()
        {
            return Ok(true);
        }
        let data_file = objects::find_visible(&self.root, |path| path.ends_with(".parquet")).await?;
        self.last_data_file.lock().expect("no panic holds the lock").clone_from(&data_file);
        Ok(data_file.is_some())
    }

    /// A Delta table would not show our files, and its vacuum would delete them.
    pub(crate) async fn refuse_delta_table(&self) -> Result<()> {
        match objects::walk(&self.root.join("_delta_log")?).try_next().await? {
            None => Ok(()),
            Some(_) => Err(Error::config(format!("{} is a Delta table", self.root))
                .help("set `type: delta`, or choose another `path`")),
        }
    }
}

/// The `names` that belong to `stream`, sorted by the number in each.
fn numbered_files(names: Vec<String>, stream: &str) -> Vec<(u64, String)> {
    let number = |name: &str| split_name(name).filter(|(owner, _)| *owner == stream).map(|(_, number)| number);
    let mut files: Vec<_> = names.into_iter().filter_map(|name| Some((number(&name)?, name))).collect();
    files.sort();
    files
}
