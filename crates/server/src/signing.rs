//! Signatures for file URLs and tokens. The key lives as long as the process, so a restart ends them all.

use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use serde::{Serialize, de::DeserializeOwned};

use crate::failure::Failure;

const TOKEN_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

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

    /// Facts are signed as JSON, so no two sets of them give the same message.
    pub(crate) fn sign(&self, facts: &impl Serialize) -> String {
        BASE64.encode(hmac::sign(&self.0, &json(facts)))
    }

    pub(crate) fn verify(&self, facts: &impl Serialize, signature: &str) -> bool {
        BASE64.decode(signature).is_ok_and(|signature| hmac::verify(&self.0, &json(facts), &signature).is_ok())
    }

    /// A URL-safe token that carries `contents`, and is good only for the same `purpose`.
    pub(crate) fn issue(&self, purpose: &impl Serialize, contents: &impl Serialize) -> String {
        let payload = BASE64.encode(json(&(expiry(TOKEN_LIFETIME), contents)));
        format!("{payload}.{}", self.sign(&(purpose, &payload)))
    }

    pub(crate) fn redeem<T: DeserializeOwned>(&self, purpose: &impl Serialize, token: &str) -> Result<T, Failure> {
        let opened = token
            .split_once('.')
            .filter(|(payload, signature)| self.verify(&(purpose, payload), signature))
            .and_then(|(payload, _)| serde_json::from_slice(&BASE64.decode(payload).ok()?).ok());
        match opened {
            Some((expiry, contents)) if !has_passed(expiry) => Ok(contents),
            Some(_) => Err(Failure::invalid("The token has expired")),
            None => Err(Failure::invalid("Query parameter mismatch with the token, or the token has expired")),
        }
    }
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data serialises")
}
