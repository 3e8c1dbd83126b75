//! Deletes the sidecar files that no checkpoint names any more. Other engines keep a V2 checkpoint's file actions in
//! such files.

use deltatap_core::Result;
use deltatap_delta_log::DeltaLog;
use deltatap_lake::objects;
use futures::TryStreamExt;

use crate::time::{HOUR, now};

/// A sidecar is written before the checkpoint that names it. The protocol gives that checkpoint a day to appear.
const GRACE: i64 = 24 * HOUR;

/// Returns the number of files deleted.
pub(super) async fn clean(log: &DeltaLog) -> Result<usize> {
    let folder = log.folder().join("_sidecars")?;
    let files: Vec<_> = objects::walk(&folder).try_collect().await?;
    let old = files.into_iter().filter(|(_, file)| file.last_modified.timestamp_millis() < now() - GRACE);
    let mut unused: Vec<_> = old.map(|(name, _)| name).filter(|name| name.ends_with(".parquet")).collect();
    if unused.is_empty() {
        return Ok(0);
    }
    let Some(in_use) = log.sidecars_in_use().await? else { return Ok(0) };
    unused.retain(|name| !in_use.contains(name));
    let count = unused.len();
    objects::delete(&folder, unused).await.map(|()| count)
}
