//! Files that a sink may copy without decoding them.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use deltatap_core::{ChangeType, PlainFile, Result, Version};

use super::{FileRead, Projection};
use crate::log::Blob;

struct Plain {
    data: Arc<dyn Blob>,
    size: u64,
    version: Version,
    projection: Arc<Projection>,
}

/// The files of `reads` if all are plain and read whole, and otherwise none.
pub(crate) fn plain_files<'a>(
    reads: impl IntoIterator<Item = &'a FileRead>,
    projection: &Arc<Projection>,
) -> Vec<Arc<dyn PlainFile>> {
    let Projection { shape, scan, .. } = &**projection;
    let takes_all = scan.columns.len() == shape.fields.len() && scan.predicate.is_none() && scan.limit.is_none();
    let plain = |FileRead { file, within, change, version, .. }: &FileRead| {
        let is_whole = *change == Some(ChangeType::Insert) && within.is_none() && file.vector.is_none();
        (takes_all && is_whole && shape.is_plain()).then(|| {
            let (data, projection) = (file.data.clone(), projection.clone());
            Arc::new(Plain { data, size: file.size, version: *version, projection }) as Arc<dyn PlainFile>
        })
    };
    reads.into_iter().map(plain).collect::<Option<_>>().unwrap_or_default()
}

#[async_trait]
impl PlainFile for Plain {
    fn size(&self) -> u64 {
        self.size
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.data.read(Some(range)).await.map_err(|error| self.projection.blame(self.version, error))
    }
}
