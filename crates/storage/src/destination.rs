//! Refuses settings that would send requests to another account or bucket than the location names.
//!
//! An endpoint overrules the account or the bucket in a URL. `abfss://lake@prod.dfs.core.windows.net` with the endpoint
//! of the account `dev` would read and write `dev`, while every message said `prod`.

use deltatap_core::{Error, Result};
use object_store::{
    aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key},
    azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder},
};
use url::{Host, Url};

/// Microsoft Fabric's hosts name a region or a workspace, and never a storage account.
const FABRIC: &str = ".fabric.microsoft.com";
const EMULATOR_PORT: u16 = 10_000;
const EMULATOR_ACCOUNT: &str = "devstoreaccount1";

/// Fails if the connection string or the endpoint is for another account than the URL or `account_name` gives.
/// `connection_account` is the account of the connection string.
pub(crate) fn check_azure(
    url: &Url,
    builder: &MicrosoftAzureBuilder,
    connection_account: Option<String>,
) -> Result<()> {
    let setting = |key| builder.get_config_value(&key);
    let host = url.host_str().filter(|_| !url.username().is_empty()).map(str::to_lowercase);
    let endpoint = setting(AzureKey::Endpoint);
    if host.iter().chain(&endpoint).all(|address| address.contains(FABRIC)) && connection_account.is_none() {
        return Ok(());
    }
    let named = host.as_deref().and_then(|host| host.split('.').next()).map(str::to_owned);
    let configured = setting(AzureKey::AccountName);
    let reached = match endpoint {
        _ if is_on(setting(AzureKey::UseEmulator)) => configured.clone().or(Some(EMULATOR_ACCOUNT.into())),
        Some(endpoint) => {
            account_at(&endpoint).or_else(|| configured.clone().filter(|name| !is_first_label(name, &endpoint)))
        }
        None => None,
    };
    let Some(intended) = named.or(configured) else { return Ok(()) };
    match [connection_account, reached].into_iter().flatten().find(|other| !other.eq_ignore_ascii_case(&intended)) {
        None => Ok(()),
        Some(other) => Err(Error::config(format!(
            "{url} is in the account `{intended}`, but the connection string or the endpoint is for `{other}`"
        ))
        .help("correct the URL, `storage`, or AZURE_STORAGE_CONNECTION_STRING and the other AZURE_* variables")),
    }
}

/// Whether `account` is the first label of the endpoint's host. A connection string with a custom domain names no
/// account, so that label was used as one. It says nothing about which account is reached.
fn is_first_label(account: &str, endpoint: &str) -> bool {
    endpoint.contains(&format!("://{account}."))
}

/// The account that an endpoint leads to. It is `None` for a custom domain or a proxy, whose URLs do not show one.
pub(crate) fn account_at(endpoint: &str) -> Option<String> {
    let endpoint = Url::parse(endpoint).ok()?;
    match endpoint.host()? {
        Host::Domain(host) if host.contains('.') => {
            let (account, service) = host.split_once('.')?;
            let is_azure = service.split('.').take(2).any(|label| matches!(label, "blob" | "dfs"));
            is_azure.then(|| account.trim_end_matches("-secondary").to_owned())
        }
        // An emulator has the account in its path. A proxy's path may be anything.
        host if !is_local(&host) && endpoint.port() != Some(EMULATOR_PORT) => None,
        _ => endpoint.path_segments()?.next().filter(|account| !account.is_empty()).map(Into::into),
    }
}

fn is_local(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => *name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// Fails if the endpoint is for another bucket than the URL names. That can happen with
/// `virtual_hosted_style_request`, where the endpoint alone picks the bucket.
pub(crate) fn check_s3(url: &Url, builder: &AmazonS3Builder) -> Result<()> {
    let setting = |key| builder.get_config_value(&key);
    let endpoint = setting(S3Key::S3Endpoint).or(setting(S3Key::Endpoint)).and_then(|text| Url::parse(&text).ok());
    let Some(endpoint) = endpoint.filter(|_| is_on(setting(S3Key::VirtualHostedStyleRequest))) else { return Ok(()) };
    let bucket = url.host_str().unwrap_or_default();
    let host = endpoint.host_str().unwrap_or_default();
    let is_in_host = format!("{host}.").starts_with(&format!("{bucket}."));
    // An access point's host does not say which bucket is behind it.
    if is_in_host || endpoint.path().trim_matches('/') == bucket || host.contains(".s3-accesspoint") {
        return Ok(());
    }
    Err(Error::config(format!("{url} names the bucket `{bucket}`, but the endpoint at {host} is not that bucket's"))
        .help("begin the endpoint's host with the bucket's name, or remove `virtual_hosted_style_request`"))
}

/// Whether a boolean option is on, by the same rule that object_store uses.
fn is_on(setting: Option<String>) -> bool {
    setting.is_some_and(|text| matches!(text.to_lowercase().as_str(), "1" | "true" | "on" | "yes" | "y"))
}

#[cfg(test)]
mod tests {
    use deltatap_core::Context;

    use crate::{Location, StorageOptions};

    const PROD: &str = "abfss://lake@prod.dfs.core.windows.net/t";
    const KEY: (&str, &str) = ("account_key", "a2V5");

    /// The error from opening a location, if any. Nothing is contacted.
    fn refusal(url: &str, options: &[(&str, &str)]) -> Option<String> {
        let options = StorageOptions::from_iter(options.iter().copied());
        Location::open(url, &options, &Context::default()).err().map(|error| error.to_string())
    }

    #[test]
    fn settings_for_another_azure_account_are_refused() {
        for setting in [
            ("connection_string", "AccountName=dev;AccountKey=a2V5;EndpointSuffix=core.windows.net"),
            ("connection_string", "AccountName=dev;AccountKey=a2V5"),
            ("connection_string", "BlobEndpoint=https://dev.blob.core.windows.net/;SharedAccessSignature=sv=1"),
            ("connection_string", "BlobEndpoint=http://127.0.0.1:9/dev;SharedAccessSignature=sv=1"),
            ("connection_string", "UseDevelopmentStorage=true"),
            ("endpoint", "https://dev.privatelink.blob.core.windows.net"),
        ] {
            assert!(refusal(PROD, &[setting, KEY]).is_some_and(|text| text.contains("is for `dev")), "{setting:?}");
        }
        assert_eq!(super::account_at("http://gateway:8080/azure"), None);
        let elsewhere = [("account_name", "prod"), ("endpoint", "https://dev.blob.core.windows.net"), KEY];
        assert!(refusal("az://lake/t", &elsewhere).is_some_and(|text| text.contains("is for `dev`")));
    }

    #[test]
    fn settings_that_lead_to_the_named_account_are_taken() {
        for setting in [
            ("connection_string", "AccountName=PROD;AccountKey=a2V5;EndpointSuffix=core.windows.net"),
            ("connection_string", "BlobEndpoint=https://files.example.test;SharedAccessSignature=sv=1"),
            ("endpoint", "https://prod-secondary.blob.core.windows.net"),
            ("endpoint", "https://proxy.example.test"),
            ("account_name", "dev"),
        ] {
            assert_eq!(refusal(PROD, &[setting, KEY]), None, "{setting:?}");
        }
        let regional = ("endpoint", "https://westus-onelake.blob.fabric.microsoft.com");
        assert_eq!(refusal("abfss://space@onelake.dfs.fabric.microsoft.com/t", &[regional, KEY]), None);
    }

    #[test]
    fn an_endpoint_of_another_s3_bucket_is_refused() {
        let through = |endpoint| {
            let keys = [("access_key_id", "test"), ("secret_access_key", "test")];
            refusal(
                "s3://prod/t",
                &[keys[0], keys[1], ("virtual_hosted_style_request", "true"), ("endpoint", endpoint)],
            )
        };
        assert!(through("https://prod-copy.s3.example.test").is_some_and(|text| text.contains("not that bucket's")));
        assert_eq!(through("https://prod.s3.example.test"), None);
    }
}
