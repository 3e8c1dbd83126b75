//! The `storage` section of a pipeline file.

use std::{collections::BTreeMap, str::FromStr};

use deltatap_core::{Error, Result, Secret, nearest, shown_key};
use object_store::ClientConfigKey;
use schemars::JsonSchema;
use serde::Deserialize;

/// How to reach a cloud store. The keys are object_store's option names, such as `region`, `endpoint`, `access_key_id`,
/// `account_name` and `service_account`. Azure also takes a `connection_string`. The usual `AWS_*`, `AZURE_*` and
/// `GOOGLE_*` environment variables supply the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct StorageOptions(BTreeMap<String, Secret>);

impl StorageOptions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an option, or replaces the one of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// Names as object_store spells them, and their values.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.iter().map(|(name, value)| (name.trim().to_lowercase().replace('-', "_"), value.expose()))
    }
}

impl<N: Into<String>, V: Into<Secret>> FromIterator<(N, V)> for StorageOptions {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Reads an option's name as a key of one kind of store. If the name is unknown, the error suggests from `common`.
pub(crate) fn parse_key<K: FromStr>(name: &str, common: &[&str]) -> Result<K> {
    let refuse = |message: String, help: String| Error::config(message).help(help).at(name).at("storage");
    let bare = ["aws_", "azure_", "google_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    // All stores share deltatap's HTTP settings, so these would have no effect.
    if bare.parse::<ClientConfigKey>().is_ok_and(|key| key != ClientConfigKey::AllowHttp) {
        let help = "remove it; proxies are set with HTTPS_PROXY, and certificates with `tls.ca_file`";
        return Err(refuse(format!("the storage option `{name}` is not supported"), help.into()));
    }
    name.parse().map_err(|_| {
        let help = match nearest(bare, common.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("common options for this store are: {}", common.join(", ")),
        };
        refuse(format!("unknown storage option `{}`", shown_key(name)), help)
    })
}
