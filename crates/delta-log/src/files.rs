//! The two requests that reading a log makes of a store: fetching a whole file, and listing from a name on.

use bytes::Bytes;
use deltatap_core::Result;
use deltatap_storage::{Location, classify, if_found};
use futures::{TryStreamExt, future::ready};
use object_store::{ObjectMeta, ObjectStoreExt};

/// A whole file, or `None` if it does not exist.
pub(crate) async fn get(file: &Location) -> Result<Option<(ObjectMeta, Bytes)>> {
    let read = async {
        let reply = file.store().get(file.prefix()).await?;
        Ok((reply.meta.clone(), reply.bytes().await?))
    };
    if_found(file, read.await)
}

/// The files directly in `folder` whose names sort after `name`, in that order.
pub(crate) async fn list_after(folder: Location, name: String) -> Result<Vec<ObjectMeta>> {
    let offset = folder.join(&name)?;
    let offset = offset.prefix();
    let depth = offset.parts().count();
    // Some stores ignore the offset, and subfolders hold commits that were only proposed.
    let is_wanted = |file: &ObjectMeta| ready(file.location > *offset && file.location.parts().count() == depth);
    let listing = folder.store().list_with_offset(Some(folder.prefix()), offset).try_filter(is_wanted);
    let mut files: Vec<_> = listing.try_collect().await.map_err(|error| classify(&folder, error))?;
    files.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(files)
}
