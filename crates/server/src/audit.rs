//! The audit log, which has one line of JSON for every request.
//!
//! Invariant: no reply is sent before its line is written. No line holds a header or a URL's query, because tokens and
//! signatures travel in those.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use axum::{
    extract::{ConnectInfo, RawPathParams, Request, State, rejection::RawPathParamsRejection},
    http::Extensions,
    middleware::Next,
    response::{IntoResponse, Response},
};
use chrono::{SecondsFormat, Utc};
use deltatap_core::{Error, Result};
use deltatap_sharing::{TableName, wire::VERSION_HEADER};
use serde_json::{Value, json};

use crate::{
    catalog::TokenHolder,
    failure::{ErrorCode, Failure},
};

/// Enough for three names of the protocol's greatest length. A caller with no token chooses these names too, so they
/// need a limit.
const LONGEST_OBJECT: usize = 3 * 256;

/// Where the lines go: a file, or standard output.
#[derive(Debug, Clone)]
pub struct AuditLog(Option<PathBuf>);

impl AuditLog {
    pub fn stdout() -> Self {
        Self(None)
    }

    /// Creates the file if need be. It is opened anew for each line, so it can be rotated by renaming it.
    pub fn file(path: PathBuf) -> Result<Self> {
        let cannot_write = Error::config(format!("cannot write to {}", path.display()));
        let log = Self(Some(path));
        log.append("").map_err(|cause| cannot_write.caused_by(cause).help("give a file in a folder that exists"))?;
        Ok(log)
    }

    fn append(&self, text: &str) -> io::Result<()> {
        match &self.0 {
            Some(path) => {
                OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.write_all(text.as_bytes())
            }
            None => io::stdout().write_all(text.as_bytes()),
        }
    }
}

/// The parts of a request's line that only its handler finds out. The handler sets them, and [`record`] reads them.
#[derive(Default)]
pub(crate) struct AuditDetails {
    holder: OnceLock<Arc<TokenHolder>>,
    download: OnceLock<DownloadedFile>,
}

struct DownloadedFile {
    table: String,
    path: String,
}

impl AuditDetails {
    /// If the server keeps no audit log, this gives details that nobody reads.
    pub(crate) fn of(request: &Extensions) -> Arc<Self> {
        request.get().cloned().unwrap_or_default()
    }

    pub(crate) fn set_holder(&self, holder: &Arc<TokenHolder>) {
        self.holder.get_or_init(|| holder.clone());
    }

    pub(crate) fn set_download(&self, table: &TableName, path: &str) {
        self.download.get_or_init(|| DownloadedFile { table: table.to_string(), path: path.to_owned() });
    }
}

/// Runs a request's handler, and then writes the request's line. If that fails, the client gets an error instead of
/// the reply.
pub(crate) async fn record(
    State((log, action)): State<(AuditLog, &'static str)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    path: Result<RawPathParams, RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Response {
    let details = Arc::new(AuditDetails::default());
    request.extensions_mut().insert(details.clone());
    let response = next.run(request).await;

    let holder = details.holder.get();
    let download = details.download.get();
    let version = response.headers().get(VERSION_HEADER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let mut line = json!({
        "time": Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
        "client": peer.ip(),
        "recipient": holder.map(|holder| &holder.recipient),
        "token_id": holder.map(|holder| &holder.token_id),
        "action": action,
        "object": download.map(|file| file.table.clone()).or_else(|| object_in(&path.ok()?)),
        "file": download.map(|file| &file.path),
        "version": version,
        "status": response.status().as_u16(),
        "error": response.extensions().get().map(|ErrorCode(code)| code),
    });
    if let Value::Object(fields) = &mut line {
        fields.retain(|_, value| !value.is_null());
    }
    let written = tokio::task::spawn_blocking(move || log.append(&format!("{line}\n"))).await;
    match written.unwrap_or_else(|cause| Err(cause.into())) {
        Ok(()) => response,
        Err(error) => {
            tracing::error!(%error, "cannot write the audit log, so the request is refused");
            Failure::unavailable("the server cannot answer just now").into_response()
        }
    }
}

/// The share, schema or table that a request's path names, such as `sales.eu`.
fn object_in(path: &RawPathParams) -> Option<String> {
    let names = path.iter().filter(|(part, _)| matches!(*part, "share" | "schema" | "table"));
    let names: Vec<_> = names.map(|(_, name)| name).collect();
    (!names.is_empty()).then(|| names.join(".").chars().take(LONGEST_OBJECT).collect())
}
