//! Gives a manifest's staged files their lasting names.
//!
//! A staged file goes away only once it is published, so one that is missing needs nothing more. Publishing may
//! therefore be repeated, by several processes at once.

use std::fs;

use deltatap_core::{Error, Result, tasks::blocking};
use deltatap_lake::objects::{self, if_found, on_disk, or_missing};
use deltatap_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use crate::manifest::Entry;

pub(crate) async fn publish(root: &Location, files: &[Entry]) -> Result<()> {
    if root.local_path().is_some() {
        return rename(root, files).await;
    }
    let copies: Vec<_> = files.iter().map(|file| copy(root, file)).collect();
    stream::iter(copies).buffer_unordered(objects::REQUESTS_IN_FLIGHT).try_collect::<()>().await?;
    objects::delete(root, files.iter().map(|file| file.staged.clone()).collect()).await
}

/// Renames all and then syncs each folder once.
async fn rename(root: &Location, files: &[Entry]) -> Result<()> {
    let path = |relative: &str| Result::<_>::Ok(root.join(relative)?.local_path().unwrap_or_default());
    let moves =
        files.iter().map(|file| Ok((path(&file.staged)?, path(&file.published)?))).collect::<Result<Vec<_>>>()?;
    blocking(move || {
        moves.iter().try_for_each(|(from, to)| {
            on_disk(to, to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| or_missing(fs::rename(from, to))))
        })
    })
    .await?;
    objects::sync_folders(root, files.iter().map(|file| file.published.as_str()).collect::<Vec<_>>()).await
}

async fn copy(root: &Location, file: &Entry) -> Result<()> {
    let (from, to) = (root.join(&file.staged)?, root.join(&file.published)?);
    let copied = if_found(&from, root.store().copy(from.prefix(), to.prefix()).await)?;
    // Azure may answer before it has copied, and then still needs the staged file.
    if copied.is_some() && objects::head(&to).await?.is_some_and(|copy| copy.size != file.size) {
        return Err(Error::transient(format!("the store is still copying {to}")));
    }
    Ok(())
}
