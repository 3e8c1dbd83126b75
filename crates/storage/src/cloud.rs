//! Builds the S3, Azure and Google stores.
//!
//! Invariant: credentials in the options are never mixed with those in the environment, which may belong to another
//! account. If the options have credentials, the environment may still say where to connect, such as the region.

use std::{env, str::FromStr, sync::Arc, time::Duration};

use deltatap_core::{Context, Error, Result};
use object_store::{
    BackoffConfig, ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key},
    azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder},
    client::{HttpClient, HttpConnector},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GoogleKey},
    signer::Signer,
};
use url::Url;

use crate::{StorageOptions, destination, errors::safe_text, options::parse_key};

const S3_NAMES: &[&str] =
    &["region", "endpoint", "access_key_id", "secret_access_key", "session_token", "skip_signature"];
const AZURE_NAMES: &[&str] = &[
    "connection_string",
    "account_name",
    "account_key",
    "sas_token",
    "client_id",
    "client_secret",
    "tenant_id",
    "endpoint",
];
const GOOGLE_NAMES: &[&str] = &["service_account", "service_account_key", "application_credentials", "bearer_token"];

/// A store retries only briefly, because the runtime retries whatever still fails.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(2), base: 2.0 },
    max_retries: 3,
    retry_timeout: Duration::from_secs(20),
};

/// One store, seen through both of its traits.
pub(crate) type StoreAndSigner = (Arc<dyn ObjectStore>, Arc<dyn Signer>);

/// Makes a store use deltatap's HTTP client, instead of building its own.
#[derive(Debug)]
struct FixedConnector(HttpClient);

impl HttpConnector for FixedConnector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

pub(crate) fn open(url: &Url, options: &StorageOptions, context: &Context) -> Result<StoreAndSigner> {
    let client = deltatap_net::http_client(context.ca_file.as_deref())
        .map_err(|cause| Error::config("cannot set up HTTPS").caused_by(cause).help("check `tls.ca_file`"))?;
    let client = FixedConnector(HttpClient::new(client));
    let built = match url.scheme() {
        "s3" => s3(url, options)?.with_retry(RETRY).with_http_connector(client).build().map(with_signer),
        "gs" => google(url, options, context)?.with_retry(RETRY).with_http_connector(client).build().map(with_signer),
        _ => azure(url, options)?.with_retry(RETRY).with_http_connector(client).build().map(with_signer),
    };
    built.map_err(|cause| {
        Error::config(format!("cannot open {url}: {}", safe_text(&cause))).help("check the URL and `storage`")
    })
}

fn with_signer<S: ObjectStore + Signer>(store: S) -> StoreAndSigner {
    let store = Arc::new(store);
    (store.clone(), store)
}

fn settings<K: FromStr>(options: &StorageOptions, common: &[&str]) -> Result<Vec<(K, String)>> {
    options.entries().map(|(name, value)| Ok((parse_key(&name, common)?, value.to_owned()))).collect()
}

fn s3(url: &Url, options: &StorageOptions) -> Result<AmazonS3Builder> {
    let mut settings = settings::<S3Key>(options, S3_NAMES)?;
    // Otherwise AWS_ENDPOINT_URL_S3 would win over the option.
    if let Some((_, endpoint)) = settings.iter().find(|(key, _)| *key == S3Key::Endpoint) {
        settings.insert(0, (S3Key::S3Endpoint, endpoint.clone()));
    }
    let mut builder = AmazonS3Builder::from_env();
    if settings.iter().any(|(key, _)| *key == S3Key::AccessKeyId) {
        let kept_from_env = [S3Key::Region, S3Key::Endpoint, S3Key::S3Endpoint];
        settings.splice(..0, kept_from_env.into_iter().filter_map(|key| Some((key, builder.get_config_value(&key)?))));
        builder = AmazonS3Builder::new();
    }
    let builder = settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    destination::check_s3(url, &builder)?;
    Ok(builder.with_url(url.as_str()))
}

fn google(url: &Url, options: &StorageOptions, context: &Context) -> Result<GoogleCloudStorageBuilder> {
    use GoogleKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};
    let settings = settings::<GoogleKey>(options, GOOGLE_NAMES)?;
    let has_credentials = settings
        .iter()
        .any(|(key, _)| matches!(key, ApplicationCredentials | BearerToken | ServiceAccount | ServiceAccountKey));
    let builder =
        if has_credentials { GoogleCloudStorageBuilder::new() } else { GoogleCloudStorageBuilder::from_env() };
    Ok(settings.into_iter().fold(builder.with_url(url.as_str()), |builder, (key, value)| match key {
        ServiceAccount | ApplicationCredentials => builder.with_config(key, context.path(value).to_string_lossy()),
        _ => builder.with_config(key, value),
    }))
}

fn azure(url: &Url, options: &StorageOptions) -> Result<MicrosoftAzureBuilder> {
    use AzureKey::{AccessKey, AccountName, ClientSecret, Endpoint, SasKey, Token, UseEmulator};
    let mut settings = Vec::new();
    let mut connection_account = None;
    for (name, value) in options.entries() {
        if matches!(name.as_str(), "connection_string" | "azure_storage_connection_string") {
            let connection = connection_string(value).map_err(|error| error.at(name).at("storage"))?;
            settings.splice(..0, connection.settings);
            connection_account = connection.account;
        } else {
            settings.push((parse_key(&name, AZURE_NAMES)?, value.to_owned()));
        }
    }
    let mut builder = MicrosoftAzureBuilder::from_env();
    if settings.iter().any(|(key, _)| matches!(key, AccessKey | SasKey | Token | ClientSecret | UseEmulator)) {
        let kept_from_env = [AccountName, Endpoint, AzureKey::ClientId, AzureKey::AuthorityId, AzureKey::AuthorityHost];
        settings.splice(..0, kept_from_env.into_iter().filter_map(|key| Some((key, builder.get_config_value(&key)?))));
        builder = MicrosoftAzureBuilder::new();
    } else if let Ok(text) = env::var("AZURE_STORAGE_CONNECTION_STRING") {
        let connection = connection_string(&text).map_err(|error| error.about("AZURE_STORAGE_CONNECTION_STRING"))?;
        settings.splice(..0, connection.settings);
        connection_account = connection.account;
    }
    let builder = settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    destination::check_azure(url, &builder, connection_account)?;
    Ok(builder.with_url(url.as_str()))
}

/// What an Azure connection string says.
struct ConnectionString {
    /// The account, if the string names it or its endpoint shows it. This is never a guess from a custom domain.
    account: Option<String>,
    settings: Vec<(AzureKey, String)>,
}

fn connection_string(text: &str) -> Result<ConnectionString> {
    let get = |field: &str| {
        let mut pairs = text.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(field)).map(|(_, value)| value.trim().to_owned())
    };
    let endpoint = get("BlobEndpoint").map(|url| url.trim_end_matches('/').to_owned()).or_else(|| {
        let protocol = get("DefaultEndpointsProtocol").unwrap_or("https".into());
        Some(format!("{protocol}://{}.blob.{}", get("AccountName")?, get("EndpointSuffix")?))
    });
    // A string with a shared access signature names its account only in the endpoint.
    let certain_account = get("AccountName").or_else(|| destination::account_at(endpoint.as_ref()?));
    let account = certain_account
        .clone()
        .or_else(|| Some(Url::parse(endpoint.as_ref()?).ok()?.host_str()?.split('.').next()?.to_owned()));
    let emulator = get("UseDevelopmentStorage");
    if account.is_none() && emulator.is_none() {
        return Err(Error::config("the connection string has neither AccountName nor BlobEndpoint")
            .help("copy all of it from the storage account's access keys"));
    }
    let settings = [
        (AzureKey::AccountName, account),
        (AzureKey::AccessKey, get("AccountKey")),
        (AzureKey::SasKey, get("SharedAccessSignature")),
        (AzureKey::Endpoint, endpoint),
        (AzureKey::UseEmulator, emulator),
    ];
    let settings = settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    Ok(ConnectionString { account: certain_account, settings })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_gives_the_account_its_key_and_its_endpoint() {
        let text = "DefaultEndpointsProtocol=https;accountname=acme;AccountKey=a2V5==;EndpointSuffix=example.test;";
        let builder =
            azure(&"az://lake".parse().unwrap(), &StorageOptions::default().with("connection_string", text)).unwrap();
        let value = |key| builder.get_config_value(&key).unwrap();
        assert_eq!(value(AzureKey::AccountName), "acme");
        assert_eq!(value(AzureKey::AccessKey), "a2V5==");
        assert_eq!(value(AzureKey::Endpoint), "https://acme.blob.example.test");
    }

    #[test]
    fn a_misspelt_option_is_refused_with_the_nearest_name() {
        let url = "s3://lake".parse().unwrap();
        let error = s3(&url, &StorageOptions::default().with("AWS_REGOIN", "eu-west-1")).unwrap_err();
        assert_eq!(error.remedy(), Some("did you mean `region`?"));
        assert!(s3(&url, &StorageOptions::default().with("timeout", "1s")).is_err());
    }
}
