//! The client's errors.
//!
//! Invariant: text from a server passes through [`scrub`] before it goes into an error.

use std::{fmt, time::Duration};

use deltatap_net::{is_untrusted, root_cause};
use serde_json::Value;

use crate::{Secret, scrub::scrub};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The profile, a table name or another input of the caller's is not valid.
    Invalid,
    /// The credentials were refused or have expired, or they do not grant what was asked for.
    Unauthorized,
    /// The server answered with any other error: see [`Error::status`] and [`Error::code`].
    Server,
    /// The connection failed, fell silent, or ended before the reply did.
    Transport,
    /// The server's certificate is not trusted.
    Certificate,
    /// The server's answer breaks the protocol, or is too large.
    Protocol,
    /// A file's URL has expired or was refused. Repeat the query for a fresh one.
    UrlRefused,
    /// The file behind a URL does not exist, for example because it was vacuumed.
    FileNotFound,
}

/// A failure that remained after any retries. Its text holds no token and no signed URL.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    status: Option<u16>,
    code: Option<String>,
    retry_after: Option<Duration>,
    remedy: Option<&'static str>,
    timed_out: bool,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The HTTP status that the server gave for the failure.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The server's own name for the failure, such as `RESOURCE_DOES_NOT_EXIST`.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// How long the server asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// What the user can do about it. Only some errors have this.
    pub fn remedy(&self) -> Option<&'static str> {
        self.remedy
    }

    /// Whether the server, or a gateway in front of it, took too long or gave up.
    pub(crate) fn took_too_long(&self) -> bool {
        self.timed_out || matches!(self.status, Some(408 | 503 | 504))
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transport || matches!(self.status, Some(408 | 429 | 500 | 502..))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message, status: None, code: None, retry_after: None, remedy: None, timed_out: false }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn protocol(fault: impl fmt::Display) -> Self {
        let fault = scrub(&fault.to_string(), &[]);
        Self::new(ErrorKind::Protocol, format!("the reply does not follow the Delta Sharing protocol: {fault}"))
    }

    pub(crate) fn cut_short() -> Self {
        Self::new(ErrorKind::Transport, "the reply was cut short")
    }

    /// The error that `peer` reported with `status` and `body`, which need not be JSON.
    pub(crate) fn answered(peer: &str, status: u16, body: &str, secrets: &[Secret]) -> Self {
        let json = serde_json::from_str::<Value>(body).ok();
        let field = |names: &[&str]| names.iter().find_map(|name| json.as_ref()?.get(name)?.as_str());
        let code = field(&["errorCode", "error_code", "error"]).map(|code| scrub(code, secrets));
        let plain = if json.is_some() || body.trim_start().starts_with('<') { "" } else { body };
        let detail = scrub(field(&["message", "error_description"]).unwrap_or(plain), secrets);
        let mut message = format!("{peer} answered {status}");
        if let Some(code) = &code {
            message = format!("{message} {code}");
        }
        if !detail.is_empty() {
            message = format!("{message}: {detail}");
        }
        let kind = if matches!(status, 401 | 403) { ErrorKind::Unauthorized } else { ErrorKind::Server };
        Self { status: Some(status), code, ..Self::new(kind, message) }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    pub(crate) fn after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    pub(crate) fn because(self, reason: impl fmt::Display) -> Self {
        Self { message: format!("{reason} ({})", self.message), ..self }
    }

    pub(crate) fn from_http(error: reqwest::Error) -> Self {
        let peer = error.url().map_or("the server".into(), |url| url.origin().ascii_serialization());
        let error = error.without_url();
        let kind = match &error {
            error if is_untrusted(error) => ErrorKind::Certificate,
            error if error.is_builder() || error.is_redirect() => ErrorKind::Protocol,
            _ => ErrorKind::Transport,
        };
        let failure = if error.is_connect() { "cannot connect to" } else { "no complete reply from" };
        let message = format!("{failure} {peer}: {}", scrub(&root_cause(&error).to_string(), &[]));
        Self { timed_out: error.is_timeout() && !error.is_connect(), ..Self::new(kind, message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_bodies_of_every_shape_are_understood() {
        let answered = |status, body| Error::answered("it", status, body, &["t0ken".into()]);
        let error = answered(400, r#"{"error_code":"BAD","message":"t0ken is odd"}"#);
        assert_eq!((error.code(), error.is_transient()), (Some("BAD"), false));
        assert_eq!(error.to_string(), "it answered 400 BAD: [redacted] is odd");
        assert_eq!(answered(502, "<html>gateway</html>").to_string(), "it answered 502");
        assert_eq!(answered(503, "busy").to_string(), "it answered 503: busy");
        assert_eq!(answered(401, "").kind(), ErrorKind::Unauthorized);
        assert!(answered(429, "").is_transient());
    }
}
