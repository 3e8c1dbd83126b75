//! The bodies and parameters of requests, error replies, and temporary credentials.

use serde::{Deserialize, Deserializer};

use super::{expose, expose_optional, message};
use crate::Secret;

message! {
    /// The body of a table query.
    #[derive(Default)]
    QueryRequest {
        ;
        version: u64,
        timestamp: String,
        starting_version: u64,
        ending_version: u64,
        include_historical_protocol: bool,
        json_predicate_hints: String,
        predicate_hints: Vec<String>,
        limit_hint: u64,
        max_files: u32,
        page_token: String,
        include_refresh_token: bool,
        #[serde(serialize_with = "expose_optional")]
        refresh_token: Secret,
        idempotency_key: String,
    }
}

message! {
    /// The parameters of a request for the change data feed.
    #[derive(Default)]
    ChangesRequest {
        #[serde(default, deserialize_with = "flag")]
        include_historical_metadata: bool,
        #[serde(default, deserialize_with = "flag")]
        include_historical_protocol: bool;
        starting_version: u64,
        starting_timestamp: String,
        ending_version: u64,
        ending_timestamp: String,
        max_files: u32,
        page_token: String,
    }
}

/// Reads a boolean in any letter case, because the Python client writes `True`.
fn flag<'de, D: Deserializer<'de>>(parameter: D) -> Result<bool, D::Error> {
    String::deserialize(parameter)?.to_lowercase().parse().map_err(serde::de::Error::custom)
}

message! {
    ErrorReply { error_code: String, message: String; }
}

message! {
    CredentialsRequest { ; location: String }
}

message! {
    CredentialsReply { credentials: TemporaryCredentials; }
}

message! {
    /// Access to a table's directory. One of the three clouds' credentials is set.
    TemporaryCredentials {
        location: String,
        /// In milliseconds since the epoch.
        expiration_time: i64;
        aws_temp_credentials: AwsCredentials,
        azure_user_delegation_sas: AzureSas,
        gcp_oauth_token: GcpToken,
    }
}

message! {
    AwsCredentials {
        access_key_id: String,
        #[serde(serialize_with = "expose")]
        secret_access_key: Secret,
        #[serde(serialize_with = "expose")]
        session_token: Secret;
    }
}

message! {
    AzureSas {
        #[serde(serialize_with = "expose")]
        sas_token: Secret;
    }
}

message! {
    GcpToken {
        #[serde(serialize_with = "expose")]
        oauth_token: Secret;
    }
}
