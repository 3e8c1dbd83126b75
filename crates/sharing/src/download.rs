//! Downloads files by their signed URLs.
//!
//! Invariant: the profile's credentials are never sent with a download.

use std::ops::Range;

use bytes::Bytes;
use deltatap_net::retry_after;
use reqwest::{StatusCode, header::RANGE};

use crate::{
    Error, ErrorKind, Result, Secret,
    transport::{IncomingResponse, Transport},
};

/// The most memory to reserve before the bytes arrive. A length comes from the server, and may be wrong.
const LARGEST_RESERVATION: u64 = 256 << 20;

/// The file behind a signed URL.
pub(crate) struct RemoteFile<'a> {
    transport: &'a Transport,
    url: &'a Secret,
}

impl<'a> RemoteFile<'a> {
    pub(crate) fn new(transport: &'a Transport, url: &'a Secret) -> Self {
        Self { transport, url }
    }

    pub(crate) async fn whole(&self) -> Result<Bytes> {
        self.transport.retrying(|| self.read_whole()).await
    }

    /// A retry asks only for the bytes that are still missing.
    pub(crate) async fn range(&self, range: Range<u64>) -> Result<Bytes> {
        let length = range.end.saturating_sub(range.start);
        let mut bytes = Vec::with_capacity(length.min(LARGEST_RESERVATION) as usize);
        let mut retries = self.transport.retries();
        while (bytes.len() as u64) < length {
            let missing = range.start + bytes.len() as u64..range.end;
            if let Err(error) = self.read_range(missing, &mut bytes).await {
                retries.wait(error).await?;
            }
        }
        Ok(bytes.into())
    }

    pub(crate) async fn size(&self) -> Result<u64> {
        let attempt = || async {
            let answer = self.open(Some(&(0..1))).await?;
            extent(&answer)?.file_size.ok_or_else(|| Error::protocol("a file's length is not given"))
        };
        self.transport.retrying(attempt).await
    }

    async fn read_whole(&self) -> Result<Bytes> {
        let mut answer = self.open(None).await?;
        let promised = answer.response.content_length().unwrap_or(0);
        let mut bytes = Vec::with_capacity(promised.min(LARGEST_RESERVATION) as usize);
        while let Some(chunk) = answer.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    async fn read_range(&self, range: Range<u64>, into: &mut Vec<u8>) -> Result<()> {
        let mut answer = self.open(Some(&range)).await?;
        let BodyExtent { start: mut position, file_size } = extent(&answer)?;
        if position > range.start || file_size.is_some_and(|size| size < range.end) {
            return Err(Error::protocol(format!("a file does not have the bytes {range:?}")));
        }
        // Reading to the end of the body lets the connection be used again.
        while let Some(chunk) = answer.chunk().await? {
            let offset = |target: u64| target.saturating_sub(position).min(chunk.len() as u64) as usize;
            into.extend_from_slice(&chunk[offset(range.start)..offset(range.end)]);
            position += chunk.len() as u64;
            if position > range.end {
                break;
            }
        }
        if position < range.end { Err(Error::cut_short()) } else { Ok(()) }
    }

    async fn open(&self, range: Option<&Range<u64>>) -> Result<IncomingResponse> {
        let mut request = self.transport.http.get(self.url.expose());
        if let Some(range) = range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        let answer = IncomingResponse::to(request).await?;
        let status = answer.response.status().as_u16();
        // The body is left out of the error, because stores quote the signature in it.
        let error = || Error::answered("the file server", status, "", &[]);
        match status {
            200 => Ok(answer),
            206 if range.is_some() => Ok(answer),
            400 | 401 | 403 | 410 => {
                Err(error().with_kind(ErrorKind::UrlRefused).because("a file's URL has expired or was refused"))
            }
            404 => Err(error().with_kind(ErrorKind::FileNotFound).because("a file no longer exists")),
            _ => Err(error().after(retry_after(answer.response.headers()))),
        }
    }
}

/// Which part of a file a response holds. A server may ignore `Range` and send all of it.
struct BodyExtent {
    start: u64,
    file_size: Option<u64>,
}

fn extent(answer: &IncomingResponse) -> Result<BodyExtent> {
    if answer.response.status() != StatusCode::PARTIAL_CONTENT {
        return Ok(BodyExtent { start: 0, file_size: answer.response.content_length() });
    }
    let parse = || {
        let (first, rest) = answer.header("content-range")?.strip_prefix("bytes ")?.split_once('-')?;
        Some(BodyExtent { start: first.parse().ok()?, file_size: rest.split_once('/')?.1.parse().ok() })
    };
    parse().ok_or_else(|| Error::protocol("a part of a file has no valid Content-Range"))
}
