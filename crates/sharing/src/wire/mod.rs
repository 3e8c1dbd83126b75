//! The protocol's messages, exactly as they are sent. A server can use them as well as this client.
//!
//! Unknown fields are ignored, and absent ones are left out instead of being sent as null.
//!
//! A [`Secret`] cannot be serialised by itself. Each field that sends one says so, with `serialize_with = "expose"`.

mod capabilities;
mod lines;
mod listing;
mod requests;

pub use capabilities::*;
pub use lines::*;
pub use listing::*;
pub use requests::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Secret;

/// Defines a message, whose fields are sent in camel case. The fields after the `;` are optional, and the macro wraps
/// their types in `Option`. For example, `Share { name: String; id: String }` has an `id: Option<String>`.
macro_rules! message {
    (
        $(#[$attribute:meta])*
        $name:ident {
            $($(#[$required_attribute:meta])* $required:ident: $required_type:ty),* ;
            $($(#[$optional_attribute:meta])* $optional:ident: $optional_type:ty),* $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$required_attribute])* pub $required: $required_type,)*
            $(
                $(#[$optional_attribute])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $optional: Option<$optional_type>,
            )*
        }
    };
}
use message;

/// Reads a null as the type's empty value.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(json: D) -> Result<T, D::Error> {
    Option::<T>::deserialize(json).map(Option::unwrap_or_default)
}

/// Writes a secret's own text, for a field that must carry it to the other side.
fn expose<S: Serializer>(secret: &Secret, serializer: S) -> Result<S::Ok, S::Error> {
    secret.expose().serialize(serializer)
}

fn expose_optional<S: Serializer>(secret: &Option<Secret>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(Secret::expose).serialize(serializer)
}
