//! The checkpoint's store, as one process reaches it. Checkpoints only get, put and list.

use std::{fmt, io};

use async_trait::async_trait;
use deltatap_core::{Error, Position, StreamId};
use futures::{FutureExt, stream::BoxStream};
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result, path::Path,
};
use serde::Deserialize;

use crate::{oracle, process::Process};

pub(crate) const WRITE: &str = "write checkpoint";

#[derive(Deserialize)]
pub(crate) struct CheckpointFile {
    stream: StreamId,
    pub(crate) position: Option<Position>,
    pub(crate) delivering: Option<serde_json::Value>,
}

/// A fault that the runtime takes for a passing one.
fn disk_full(_: Error) -> object_store::Error {
    object_store::Error::Generic { store: "simulated", source: io::Error::from(io::ErrorKind::StorageFull).into() }
}

#[async_trait]
impl ObjectStore for Process {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let path = path.clone();
        let written = self.write(WRITE, move |world, state| {
            let file: CheckpointFile =
                serde_json::from_slice(&payload.iter().flatten().copied().collect::<Vec<_>>()).unwrap();
            if !world.scenario.sink.holds_position {
                state.report.note(format_args!("  {:?}", file.position.as_ref().map(|at| &at.cursor)));
                let verdict = oracle::after_checkpoint(world, state, &file);
                state.report.judge(verdict);
                state.ever_stored.extend(file.position.as_ref().and_then(|at| at.cursor.clone()));
                state.inbox.positions.extend(file.position.map(|at| (file.stream.sink, at)));
            }
            Ok(state.checkpoint.put_opts(&path, payload, options).now_or_never().unwrap())
        });
        written.await.map_err(disk_full)?
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.step("read checkpoint").await.map_err(disk_full)?;
        let store = self.world.state().checkpoint.clone();
        store.get_opts(path, options).await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!()
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        unreachable!()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!()
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        self.step("list checkpoint").await.map_err(disk_full)?;
        let store = self.world.state().checkpoint.clone();
        store.list_with_delimiter(folder).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!()
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.number)
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
