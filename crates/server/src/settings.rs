//! The settings of a service.

use std::time::Duration;

use crate::{AuditLog, Tls};

/// How a [`Service`](crate::Service) answers. Unlike its catalog, these cannot change while it runs.
pub struct Settings {
    /// The URL under which clients reach the server. Without it, file URLs follow each request's `Host` header.
    pub public_url: Option<String>,
    pub tls: Option<Tls>,
    pub audit_log: Option<AuditLog>,
    /// How long a file's URL works.
    pub url_lifetime: Duration,
    /// How long a client may take to send a request's head or its body, or may leave a reply unread.
    pub client_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            public_url: None,
            tls: None,
            audit_log: None,
            url_lifetime: Duration::from_secs(3600),
            client_timeout: Duration::from_secs(60),
        }
    }
}
