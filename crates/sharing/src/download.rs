//! Fetches signed URLs. The profile's credentials are never sent to them.

use std::ops::Range;

use bytes::Bytes;
use deltatap_net::retry_after;
use reqwest::{StatusCode, header::RANGE};

use crate::{Client, Error, ErrorKind, Result, Secret, transport::Answer};

/// A server's word for a length is trusted only this far when reserving memory.
const LARGEST_RESERVATION: u64 = 256 << 20;

impl Client {
    /// Exactly the bytes in `range` of a file, or the whole file. A range that breaks off resumes where it did.
    ///
    /// Fails with [`ErrorKind::UrlRefused`] when the URL needs refreshing, and [`ErrorKind::FileNotFound`] on a 404.
    pub async fn download(&self, url: &Secret, range: Option<Range<u64>>) -> Result<Bytes> {
        let Some(range) = range else {
            return self.0.transport.retrying(|| self.read_whole(url)).await;
        };
        let length = range.end.saturating_sub(range.start);
        let mut bytes = Vec::with_capacity(length.min(LARGEST_RESERVATION) as usize);
        let mut retries = self.0.transport.retries();
        while (bytes.len() as u64) < length {
            let missing = range.start + bytes.len() as u64..range.end;
            if let Err(error) = self.read_range(url, missing, &mut bytes).await {
                retries.wait(error).await?;
            }
        }
        Ok(bytes.into())
    }

    /// The length of a file whose action gives none. It costs a request for one byte, as HEAD is not signed for.
    pub async fn file_size(&self, url: &Secret) -> Result<u64> {
        let attempt = || async {
            let answer = self.open_file(url, Some(&(0..1))).await?;
            extent(&answer)?.1.ok_or_else(|| Error::protocol("a file's length is not given"))
        };
        self.0.transport.retrying(attempt).await
    }

    async fn read_whole(&self, url: &Secret) -> Result<Bytes> {
        let mut answer = self.open_file(url, None).await?;
        let promised = answer.response.content_length().unwrap_or(0);
        let mut bytes = Vec::with_capacity(promised.min(LARGEST_RESERVATION) as usize);
        while let Some(chunk) = answer.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    async fn read_range(&self, url: &Secret, range: Range<u64>, into: &mut Vec<u8>) -> Result<()> {
        let mut answer = self.open_file(url, Some(&range)).await?;
        let (mut position, size) = extent(&answer)?;
        if position > range.start || size.is_some_and(|size| size < range.end) {
            return Err(Error::protocol(format!("a file does not have the bytes {range:?}")));
        }
        // Reading to the end of the body keeps the connection fit for reuse.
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

    async fn open_file(&self, url: &Secret, range: Option<&Range<u64>>) -> Result<Answer> {
        let mut request = self.0.transport.http.get(url.expose());
        if let Some(range) = range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        let answer = Answer::to(request).await?;
        let status = answer.response.status().as_u16();
        // The body stays out of the error: stores quote the signature in it.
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

/// Where in the file the body starts, and the file's length if that is given. A server may ignore `Range`.
fn extent(answer: &Answer) -> Result<(u64, Option<u64>)> {
    if answer.response.status() != StatusCode::PARTIAL_CONTENT {
        return Ok((0, answer.response.content_length()));
    }
    let parse = || {
        let (first, rest) = answer.header("content-range")?.strip_prefix("bytes ")?.split_once('-')?;
        Some((first.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
    };
    parse().ok_or_else(|| Error::protocol("a part of a file has no valid Content-Range"))
}
