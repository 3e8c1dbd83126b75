//! Bearer tokens, and the profiles that carry them.
//!
//! Invariant: a [`Token`] holds only a hash. The tokens that we issue are 256 random bits, so nobody can find one by
//! guessing at its hash, and a plain SHA-256 is enough.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use chrono::{DateTime, SecondsFormat, Utc};
use deltatap_core::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::signing::{hash, random_bytes};

const ID_DIGITS: usize = 12;

/// What a server keeps of a token. It is not enough to make a request.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// The token's hash, in hexadecimal.
    sha256: String,
    pub expires_at: Option<DateTime<Utc>>,
    pub revoked: bool,
}

impl Token {
    pub fn of(secret: &Secret, expires_at: Option<DateTime<Utc>>) -> Self {
        Self { sha256: hash_of(secret.expose()), expires_at, revoked: false }
    }

    /// Names the token in logs and URLs.
    pub fn id(&self) -> String {
        self.sha256.chars().take(ID_DIGITS).collect()
    }

    /// Why the token no longer works: `revoked` or `expired`. It is `None` while the token works.
    pub fn ended(&self) -> Option<&'static str> {
        let expired = self.expires_at.is_some_and(|expiry| expiry <= Utc::now());
        if self.revoked { Some("revoked") } else { expired.then_some("expired") }
    }

    pub(crate) fn has_hash(&self, sha256: &str) -> bool {
        verify_slices_are_equal(self.sha256.as_bytes(), sha256.as_bytes()).is_ok()
    }
}

pub(crate) fn hash_of(token: &str) -> String {
    hex::encode(hash(token))
}

pub fn random_token() -> Secret {
    hex::encode(random_bytes()).into()
}

/// The text of a `config.share`.
pub fn profile(endpoint: &str, token: &Secret, expires_at: Option<DateTime<Utc>>) -> String {
    let mut profile = json!({"shareCredentialsVersion": 1, "endpoint": endpoint, "bearerToken": token.expose()});
    if let Some(expiry) = expires_at {
        profile["expirationTime"] = expiry.to_rfc3339_opts(SecondsFormat::Millis, true).into();
    }
    format!("{profile:#}\n")
}
