//! The keys of a shares file. Their doc comments are written for users.

use std::path::PathBuf;

use deltatap_core::Interval;
use deltatap_storage::StorageOptions;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// Tables by the names of their share, their schema and themselves.
pub(super) type Shares = IndexMap<String, IndexMap<String, IndexMap<String, SharedTableSection>>>;

/// What is shared, and with whom.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SharesSection {
    /// The tables to share, nested as share, then schema, then table.
    pub(super) shares: Shares,
    /// Who may read, each under a name of your choice.
    #[serde(default)]
    pub(super) recipients: IndexMap<String, RecipientSection>,
    /// A port on loopback, or an address and a port, such as `0.0.0.0:8443`. The default is `8080`.
    pub(super) listen: Option<String>,
    /// The URL under which recipients reach the server. It goes into profiles and file URLs.
    pub(super) public_url: Option<String>,
    /// Certificates for HTTPS, and for reading from object stores.
    #[serde(default)]
    pub(super) tls: ServerTlsSection,
    /// A file that gets one line of JSON for each request. The default is standard output.
    pub(super) audit_log: Option<PathBuf>,
    /// How long a file's URL works, from `1s` to `7d`. The default is `1h`.
    pub(super) url_lifetime: Option<Interval>,
    /// How long a client may take to send a request, or may leave a reply unread. The default is `60s`.
    pub(super) client_timeout: Option<Interval>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SharedTableSection {
    /// The table's folder: a path, or an `s3://`, `az://`, `abfss://` or `gs://` URL.
    pub(super) location: String,
    /// Credentials and settings of the object store.
    #[serde(default)]
    pub(super) storage: StorageOptions,
    /// Also shares earlier versions and the change data feed. Recipients can then see rows that were deleted.
    #[serde(default)]
    pub(super) history: bool,
    /// Passes files through this server. Use it if recipients cannot reach the store, or if the credentials cannot
    /// sign URLs.
    #[serde(default)]
    pub(super) relay: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RecipientSection {
    /// What the recipient may read, each as `share`, `share.schema` or `share.schema.table`.
    pub(super) grants: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerTlsSection {
    /// A PEM file with the server's certificate, followed by any intermediate ones. It turns HTTPS on.
    pub(super) certificate: Option<PathBuf>,
    /// A PEM file with the certificate's private key.
    pub(super) key: Option<PathBuf>,
    /// A PEM file of certificate authorities to trust, beside the system's, when reading from object stores.
    pub(super) ca_file: Option<PathBuf>,
}
