//! Page tokens and refresh tokens, with which a client continues or repeats a query.
//!
//! The server remembers nothing about a query. A token carries what is needed, such as the version and the number of
//! files already sent, and is signed so that the client cannot change it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    failure::Failure,
    signing::{Signer, expiry, has_passed, to_json},
};

const TOKEN_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

pub(crate) struct ContinuationTokens(Signer);

impl ContinuationTokens {
    pub(crate) fn new() -> Self {
        Self(Signer::random())
    }

    /// A URL-safe token that carries `contents`. It can be redeemed only with the same `purpose`.
    pub(crate) fn issue(&self, purpose: &impl Serialize, contents: &impl Serialize) -> String {
        let payload = BASE64.encode(to_json(&(expiry(TOKEN_LIFETIME), contents)));
        format!("{payload}.{}", self.0.sign(&(purpose, &payload)))
    }

    /// The contents of a token that was issued for `purpose` and has not expired.
    pub(crate) fn redeem<T: DeserializeOwned>(&self, purpose: &impl Serialize, token: &str) -> Result<T, Failure> {
        let opened = token
            .split_once('.')
            .filter(|(payload, signature)| self.0.verify(&(purpose, payload), signature))
            .and_then(|(payload, _)| serde_json::from_slice(&BASE64.decode(payload).ok()?).ok());
        match opened {
            Some((expiry, contents)) if !has_passed(expiry) => Ok(contents),
            Some(_) => Err(Failure::invalid("The token has expired")),
            None => Err(Failure::invalid("Query parameter mismatch with the token, or the token has expired")),
        }
    }
}

/// How many files fit in a page.
pub(crate) fn page_size(max_files: Option<u32>) -> Result<usize, Failure> {
    match max_files {
        Some(0) => Err(Failure::invalid("maxFiles must be above 0")),
        size => Ok(size.map_or(usize::MAX, |size| size as usize)),
    }
}
