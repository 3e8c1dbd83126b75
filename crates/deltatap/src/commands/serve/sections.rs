//! The keys of a shares file. Their comments are the reference.

use std::path::PathBuf;

use deltatap_core::Interval;
use deltatap_storage::StorageOptions;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) type Shares = IndexMap<String, IndexMap<String, IndexMap<String, TableSection>>>;

/// What is shared, and with whom.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SharesSection {
    /// Tables, each under the names of its share, its schema and itself.
    pub(super) shares: Shares,
    /// Who may read, each under a name of your choice.
    #[serde(default)]
    pub(super) recipients: IndexMap<String, RecipientSection>,
    /// A port on loopback, or an address and a port, such as `0.0.0.0:8443`. The default is `8080`.
    pub(super) listen: Option<String>,
    /// The URL under which recipients reach the server. It goes into profiles and file URLs.
    pub(super) public_url: Option<String>,
    /// Certificates.
    #[serde(default)]
    pub(super) tls: TlsSection,
    /// A file that gets one line of JSON for each request. The default is standard output.
    pub(super) audit_log: Option<PathBuf>,
    /// How long a file's URL works, from `1s` to `7d`. The default is `1h`.
    pub(super) url_lifetime: Option<Interval>,
    /// How long a client may take to send a request, or may leave a reply unread. The default is `60s`.
    pub(super) client_timeout: Option<Interval>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TableSection {
    /// The table's folder: a path, or an `s3://`, `az://`, `abfss://` or `gs://` URL.
    pub(super) location: String,
    /// Credentials and settings of the object store.
    #[serde(default)]
    pub(super) storage: StorageOptions,
    /// Shares earlier versions and the change data feed, and so rows that have since been deleted.
    #[serde(default)]
    pub(super) history: bool,
    /// Passes files through this server, for a store that recipients cannot reach or credentials that cannot sign.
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
pub(super) struct TlsSection {
    /// A PEM file with the server's certificate, then any that lead to its authority. It turns HTTPS on.
    pub(super) certificate: Option<PathBuf>,
    /// A PEM file with the certificate's private key.
    pub(super) key: Option<PathBuf>,
    /// A PEM file of certificate authorities to trust, beside the system's, when reading from object stores.
    pub(super) ca_file: Option<PathBuf>,
}
