//! Signed URLs, and the files behind them.
//!
//! Invariant: a URL gives one file inside one table's folder, until it expires. Its signature covers all three.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    sync::Arc,
};

use axum::{
    body::Body,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, RANGE},
    },
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use deltatap_storage::{Location, classify};
use futures::Stream;
use object_store::{GetOptions, GetRange, GetResultPayload, ObjectStoreExt};
use serde::Deserialize;

use crate::{access::Granted, failure::Failure, server::App, signing::has_passed, table::ServedTable};

const CHUNK_BYTES: u64 = 1 << 20;

/// A file's path from its table's folder, with nothing escaped.
pub(crate) struct FilePath(String);

impl FilePath {
    /// Whoever can write a log must not be able to share other files through it.
    pub(crate) fn of(table: &ServedTable, logged: &str) -> Result<Self, Failure> {
        let root = table.log.location();
        let file = root.resolve(logged).ok().filter(|file| root.contains(file));
        let file = file.ok_or_else(|| Failure::unsupported("the table has a file outside its own folder"))?;
        Ok(Self(file.prefix().as_ref()[root.prefix().as_ref().len()..].trim_start_matches('/').into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn signed_url(granted: &Granted, origin: &str, path: &FilePath, expires: i64) -> String {
    // Clients re-escape URLs in ways of their own, so nothing here needs escaping.
    let (table, path) = (&granted.table.id, BASE64.encode(&path.0));
    let signature = granted.app.signer.sign(&("file", table, &path, expires));
    // The Delta kernel knows a pre-signed URL by parameters such as `sp`.
    format!("{origin}/files/{table}/{path}?sp=r&expires={expires}&sig={signature}")
}

#[derive(Deserialize)]
pub(crate) struct Signature {
    expires: i64,
    sig: String,
}

pub(crate) async fn serve(
    State(app): State<Arc<App>>,
    Path((table, path)): Path<(String, String)>,
    signature: Result<Query<Signature>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let file = signature.ok().and_then(|signature| {
        let valid = app.signer.verify(&("file", &table, &path, signature.expires), &signature.sig);
        let table = app.tables.iter().find(|served| served.id == table)?;
        let path = String::from_utf8(BASE64.decode(&path).ok()?).ok()?;
        table.log.location().join(&path).ok().filter(|_| valid && !has_passed(signature.expires))
    });
    let file = file.ok_or_else(|| Failure::forbidden("the URL has expired, or its signature is wrong"))?;
    let range = headers.get(RANGE).and_then(|range| parse_range(range.to_str().ok()?));
    send(&file, range).await.map_err(|error| match error {
        object_store::Error::NotFound { .. } => Failure::not_found("the file"),
        error => classify(&file, error).into(),
    })
}

async fn send(file: &Location, range: Option<GetRange>) -> object_store::Result<Response> {
    let options = GetOptions { range: range.clone(), ..Default::default() };
    let found = match (file.store().get_opts(file.prefix(), options).await, &range) {
        (Ok(found), _) => found,
        (Err(error), None) => return Err(error),
        // Stores have no distinct error for a range past the end.
        (Err(error), Some(range)) => {
            let size = file.store().head(file.prefix()).await?.size;
            let refusal = (StatusCode::RANGE_NOT_SATISFIABLE, [(CONTENT_RANGE, format!("bytes */{size}"))]);
            return if range.as_range(size).is_err() { Ok(refusal.into_response()) } else { Err(error) };
        }
    };
    let Range { start, end } = found.range;
    let part = range.filter(|_| start < end);
    let part = part.map(|_| (CONTENT_RANGE, format!("bytes {start}-{}/{}", end - 1, found.meta.size)));
    let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let body = match found.payload {
        GetResultPayload::File(file, _) => Body::from_stream(chunks(file, start..end)),
        GetResultPayload::Stream(stream) => Body::from_stream(stream),
    };
    Ok((status, [(ACCEPT_RANGES, "bytes")], [(CONTENT_LENGTH, end - start)], AppendHeaders(part), body).into_response())
}

/// The store's own stream of a local file changes threads for every 8 KiB.
fn chunks(file: File, range: Range<u64>) -> impl Stream<Item = io::Result<Bytes>> {
    let file = Arc::new(file);
    async_stream::try_stream! {
        for start in range.clone().step_by(CHUNK_BYTES as usize) {
            let (file, length) = (file.clone(), CHUNK_BYTES.min(range.end - start));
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

/// One range of bytes. HTTP lets a server ignore anything else and send the whole file.
fn parse_range(header: &str) -> Option<GetRange> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => Some(GetRange::Suffix(length.parse().ok()?)),
        (first, "") => Some(GetRange::Offset(first.parse().ok()?)),
        (first, last) => Some(GetRange::Bounded(first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1))),
    }
}
