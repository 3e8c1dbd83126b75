//! Finds the files that a sink may copy without decoding them.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use deltatap_core::{ChangeType, PlainFile, Result, Version};

use super::{file::FileRead, projection::Projection};
use crate::log::Blob;

struct CopyableFile {
    data: Arc<dyn Blob>,
    size: u64,
    version: Version,
    projection: Arc<Projection>,
}

/// The files of `reads` if a sink could copy every one of them, and otherwise none. See [`PlainFile`].
pub(crate) fn plain_files<'a>(
    reads: impl IntoIterator<Item = &'a FileRead>,
    projection: &Arc<Projection>,
) -> Vec<Arc<dyn PlainFile>> {
    let Projection { table_schema, scan, .. } = &**projection;
    let takes_all = scan.columns.len() == table_schema.fields.len() && scan.predicate.is_none() && scan.limit.is_none();
    let plain = |FileRead { file, only_marked_by, change, version, .. }: &FileRead| {
        let is_whole = *change == Some(ChangeType::Insert) && only_marked_by.is_none() && file.vector.is_none();
        (takes_all && is_whole && table_schema.is_plain()).then(|| {
            let data = file.data.clone();
            Arc::new(CopyableFile { data, size: file.size, version: *version, projection: projection.clone() })
                as Arc<dyn PlainFile>
        })
    };
    reads.into_iter().map(plain).collect::<Option<_>>().unwrap_or_default()
}

#[async_trait]
impl PlainFile for CopyableFile {
    fn size(&self) -> u64 {
        self.size
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.data.read(Some(range)).await.map_err(|error| self.projection.blame(self.version, error))
    }
}
