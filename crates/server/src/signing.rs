//! Hashes, signatures and expiry times.
//!
//! Signing keys are random and are never stored. So after a restart, every URL and every page or refresh token that
//! this server signed stops working.

use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use serde::Serialize;

pub(crate) fn hash(text: &str) -> [u8; 32] {
    digest::digest(&digest::SHA256, text.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

pub(crate) fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// The end of a lifetime that starts now, in milliseconds since the epoch.
pub(crate) fn expiry(lifetime: Duration) -> i64 {
    Utc::now().timestamp_millis().saturating_add(lifetime.as_millis().try_into().unwrap_or(i64::MAX))
}

pub(crate) fn has_passed(expiry: i64) -> bool {
    expiry <= Utc::now().timestamp_millis()
}

pub(crate) struct Signer(hmac::Key);

impl Signer {
    pub(crate) fn random() -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, &random_bytes()))
    }

    /// Signs `facts` as JSON, which keeps their boundaries: `("ab", "c")` and `("a", "bc")` get different signatures.
    pub(crate) fn sign(&self, facts: &impl Serialize) -> String {
        BASE64.encode(hmac::sign(&self.0, &to_json(facts)))
    }

    pub(crate) fn verify(&self, facts: &impl Serialize, signature: &str) -> bool {
        BASE64.decode(signature).is_ok_and(|signature| hmac::verify(&self.0, &to_json(facts), &signature).is_ok())
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data serialises")
}
