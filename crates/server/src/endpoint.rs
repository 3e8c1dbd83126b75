//! The URL under which clients reach the server.

use crate::Settings;

/// The path under which the protocol's calls are served.
pub(crate) const API_PATH: &str = "/delta-sharing";

/// The `endpoint` to put in a profile, for a server at `base_url`.
pub fn endpoint_of(base_url: &str) -> String {
    format!("{}{API_PATH}", without_api_path(base_url))
}

/// People give a server's URL both with and without the path.
fn without_api_path(url: &str) -> &str {
    url.trim_end_matches('/').trim_end_matches(API_PATH)
}

/// How the server's own URL, such as `https://share.example.com`, is worked out.
pub(crate) enum BaseUrl {
    Configured(String),
    FromHostHeader { scheme: &'static str },
}

impl BaseUrl {
    pub(crate) fn new(settings: &Settings) -> Self {
        match settings {
            Settings { public_url: Some(url), .. } => Self::Configured(without_api_path(url).into()),
            Settings { tls: Some(_), .. } => Self::FromHostHeader { scheme: "https" },
            Settings { tls: None, .. } => Self::FromHostHeader { scheme: "http" },
        }
    }

    /// The URL for a client that reached the server as `host`.
    pub(crate) fn for_host(&self, host: &str) -> String {
        match self {
            Self::Configured(url) => url.clone(),
            Self::FromHostHeader { scheme } => format!("{scheme}://{host}"),
        }
    }
}
