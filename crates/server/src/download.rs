//! Answers the URLs that this server signed, with a file from the local disk or from an object store.
//!
//! Invariant: on the local disk, no symbolic link inside a table's folder is followed.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    sync::Arc,
};

use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::{
        StatusCode,
        header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, RANGE},
        request::Parts,
    },
    response::{AppendHeaders, IntoResponse, Response},
};
use bytes::Bytes;
use deltatap_core::Error;
use deltatap_storage::{Location, classify};
use futures::Stream;
use object_store::{GetOptions, GetRange, ObjectStoreExt};
use rustix::{
    fs::{Mode, OFlags, openat},
    io::Errno,
};

use crate::{audit::AuditDetails, catalog::LiveCatalog, failure::Failure, file_path::FilePath, url_signer::UrlSigner};

const CHUNK_BYTES: u64 = 1 << 20;

pub(crate) async fn file(
    State(catalog): State<LiveCatalog>,
    State(url_signer): State<Arc<UrlSigner>>,
    Path((table_id, encoded_path)): Path<(String, String)>,
    request: Parts,
) -> Result<Response, Failure> {
    let Query(signature) = Query::try_from_uri(&request.uri).map_err(|_| Failure::bad_url())?;
    let audit = AuditDetails::of(&request.extensions);
    let verified = url_signer.verify(&*catalog.current()?, &table_id, &encoded_path, &signature, &audit);
    let (table, path) = verified.ok_or_else(Failure::bad_url)?;
    let range = request.headers.get(RANGE).and_then(|range| parse_range(range.to_str().ok()?));
    let root = table.log.location();
    let file = root.join(path.as_str())?;
    match root.local_path() {
        Some(folder) => from_disk(folder, path, range).await.map_err(|cause| match Errno::from_io_error(&cause) {
            Some(Errno::NOENT | Errno::NOTDIR | Errno::ISDIR) => Failure::not_found("the file"),
            Some(Errno::LOOP) => {
                tracing::warn!(%file, "a file is not served, because its path has a symbolic link");
                Failure::outside_table()
            }
            _ => Error::failed(format!("cannot open {file}")).caused_by(cause).into(),
        }),
        None => from_store(&file, range).await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => Failure::not_found("the file"),
            error => classify(&file, error).into(),
        }),
    }
}

async fn from_disk(folder: PathBuf, path: FilePath, range: Option<GetRange>) -> io::Result<Response> {
    let (file, size) = tokio::task::spawn_blocking(move || open_inside(&folder, &path)).await??;
    Ok(match range.as_ref().map_or(Ok(0..size), |range| range.as_range(size)) {
        Ok(bytes) => reply(Body::from_stream(chunks(file, bytes.clone())), bytes, size, range.is_some()),
        Err(_) => past_the_end(size),
    })
}

/// Opens a file below `folder` without following any link, and gives its size too.
///
/// Each part of the path is opened relative to the part before it. So swapping a folder for a link meanwhile cannot
/// lead outside.
fn open_inside(folder: &std::path::Path, path: &FilePath) -> io::Result<(File, u64)> {
    // Without `NONBLOCK`, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let step = |parent: File, name: &str| openat(parent, name, flags, Mode::empty()).map(File::from);
    let file = path.as_str().split('/').try_fold(File::open(folder)?, step)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata.len())) } else { Err(Errno::ISDIR.into()) }
}

async fn from_store(file: &Location, range: Option<GetRange>) -> object_store::Result<Response> {
    let options = GetOptions { range: range.clone(), ..Default::default() };
    match (file.store().get_opts(file.prefix(), options).await, range) {
        (Ok(object), range) => {
            let bytes = object.range.clone();
            let size = object.meta.size;
            Ok(reply(Body::from_stream(object.into_stream()), bytes, size, range.is_some()))
        }
        (Err(error), None) => Err(error),
        // Stores have no distinct error for a range past the end.
        (Err(error), Some(range)) => {
            let size = file.store().head(file.prefix()).await?.size;
            if range.as_range(size).is_err() { Ok(past_the_end(size)) } else { Err(error) }
        }
    }
}

fn reply(body: Body, Range { start, end }: Range<u64>, size: u64, ranged: bool) -> Response {
    let part = (ranged && start < end).then(|| (CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1)));
    let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    (status, [(ACCEPT_RANGES, "bytes")], [(CONTENT_LENGTH, end - start)], AppendHeaders(part), body).into_response()
}

fn past_the_end(size: u64) -> Response {
    (StatusCode::RANGE_NOT_SATISFIABLE, [(CONTENT_RANGE, format!("bytes */{size}"))]).into_response()
}

fn chunks(file: File, range: Range<u64>) -> impl Stream<Item = io::Result<Bytes>> {
    let file = Arc::new(file);
    async_stream::try_stream! {
        for start in range.clone().step_by(CHUNK_BYTES as usize) {
            let file = file.clone();
            let length = CHUNK_BYTES.min(range.end - start);
            yield tokio::task::spawn_blocking(move || read_at(&file, start, length)).await??;
        }
    }
}

fn read_at(mut file: &File, start: u64, length: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// Reads a `Range` header with one range of bytes. For any other header the whole file is sent, as HTTP allows.
fn parse_range(header: &str) -> Option<GetRange> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => Some(GetRange::Suffix(length.parse().ok()?)),
        (first, "") => Some(GetRange::Offset(first.parse().ok()?)),
        (first, last) => Some(GetRange::Bounded(first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1))),
    }
}
