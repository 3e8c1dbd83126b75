//! Keeps tokens, passwords and signed URLs out of logs.
//!
//! `deltatap-core` and `deltatap-sharing` both re-export [`Secret`]. It has a crate of its own so that the sharing
//! client does not depend on the core, and so on Arrow.
//!
//! Invariant: the text of a secret comes out only through [`Secret::expose`]. The type implements neither `Display` nor
//! `Serialize`, so deriving one of those on a struct cannot leak a secret.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

/// What is printed in place of a secret.
pub const REDACTED: &str = "[redacted]";

/// Text that must not be logged. It prints redacted and cannot be serialised.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Secret(String);

impl Secret {
    /// The text itself. Call this only where the secret is used, such as in a request's header.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}
