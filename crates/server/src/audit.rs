//! One line of JSON for every request.
//!
//! Invariant: no reply leaves before its line is written, and no line holds a header or a URL's query, where tokens
//! and signatures travel.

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
    catalog::Pass,
    failure::{ErrorCode, Failure},
    service::App,
};

/// Three names of the protocol's greatest length. Strangers choose them too.
const LONGEST_OBJECT: usize = 3 * 256;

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

/// What only a request's handler finds out.
#[derive(Default)]
pub(crate) struct Notes {
    pass: OnceLock<Arc<Pass>>,
    download: OnceLock<(String, String)>,
}

impl Notes {
    pub(crate) fn of(request: &Extensions) -> Arc<Self> {
        request.get().cloned().unwrap_or_default()
    }

    pub(crate) fn caller(&self, pass: &Arc<Pass>) {
        self.pass.get_or_init(|| pass.clone());
    }

    pub(crate) fn download(&self, table: &TableName, file: &str) {
        self.download.get_or_init(|| (table.to_string(), file.to_owned()));
    }
}

pub(crate) async fn record(
    State((app, action)): State<(Arc<App>, &'static str)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    path: Result<RawPathParams, RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(log) = app.settings.audit_log.clone() else { return next.run(request).await };
    let notes = Arc::new(Notes::default());
    request.extensions_mut().insert(notes.clone());
    let response = next.run(request).await;

    let (pass, (table, file)) = (notes.pass.get(), notes.download.get().cloned().unzip());
    let version = response.headers().get(VERSION_HEADER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let mut line = json!({
        "time": Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
        "client": peer.ip(),
        "recipient": pass.map(|pass| &pass.recipient),
        "token_id": pass.map(|pass| &pass.id),
        "action": action,
        "object": table.or_else(|| named_in(&path.ok()?)),
        "file": file,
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

/// The share, schema or table in a request's path.
fn named_in(path: &RawPathParams) -> Option<String> {
    let names = path.iter().filter(|(part, _)| matches!(*part, "share" | "schema" | "table"));
    let names: Vec<_> = names.map(|(_, name)| name).collect();
    (!names.is_empty()).then(|| names.join(".").chars().take(LONGEST_OBJECT).collect())
}
