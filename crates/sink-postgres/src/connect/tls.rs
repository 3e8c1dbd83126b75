//! Sets up TLS from libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use deltatap_core::{Context, Error, Result};
use deltatap_net::{read_certificates, tls_builder, trusted_roots};
use rustls::{
    ClientConfig, InconsistentKeys, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio_postgres::config::SslMode;

use super::{environment::home_file, parameters::Parameters, verifier::Verifier};

pub(super) struct Tls {
    pub(super) config: ClientConfig,
    /// The mode of the first attempt to connect.
    pub(super) first: SslMode,
    /// The mode to try if the server turns `first` away. It is never less secure than `first`. So a failed handshake
    /// never leads to a connection without TLS.
    pub(super) second: Option<SslMode>,
    /// The files that `config` was made from.
    pub(super) files: Vec<PathBuf>,
}

impl Tls {
    pub(super) fn new(parameters: &mut Parameters, context: &Context) -> Result<Self> {
        let authority = parameters.take("sslrootcert");
        let system = authority.as_deref() == Some("system");
        let default = if system { "verify-full" } else { "prefer" };
        let mode = parameters.take("sslmode").map_or(default.into(), |mode| mode.to_lowercase());
        let (first, second) = match mode.as_str() {
            "disable" => (SslMode::Disable, None),
            "allow" => (SslMode::Disable, Some(SslMode::Require)),
            "prefer" => (SslMode::Prefer, None),
            "require" | "verify-ca" | "verify-full" => (SslMode::Require, None),
            _ => {
                return Err(Error::config("`sslmode` is not one that Postgres has")
                    .help("use disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        let checks_name = mode == "verify-full";
        let named = authority.filter(|_| !system).map(|path| context.path(path));
        let trusts_system = checks_name && named.is_none();
        let authority = named
            .or_else(|| context.ca_file.clone().filter(|_| mode == "verify-ca" && !system))
            .or_else(|| home_file(".postgresql/root.crt").filter(|_| first == SslMode::Require && !system));
        let own_roots = authority.as_deref().filter(|_| mode != "disable").map(read_certificates).transpose();
        let own_roots = own_roots.map_err(|cause| unusable("sslrootcert", cause))?;
        let mut roots = own_roots.clone();
        if trusts_system {
            let trusted = trusted_roots(context.ca_file.as_deref()).map_err(|cause| unusable("sslrootcert", cause))?;
            roots.get_or_insert_with(RootCertStore::empty).extend(trusted.roots);
        } else if roots.is_none() && mode != "disable" && (system || mode == "verify-ca") {
            return Err(Error::config("anyone can get a certificate from the system's authorities")
                .help("set `sslmode=verify-full`, or name the provider's CA file in `sslrootcert`"));
        }

        let provider = tls_builder().crypto_provider().clone();
        let builder = match parameters.take("ssl_min_protocol_version") {
            Some(version) if version.eq_ignore_ascii_case("TLSv1.3") => {
                let builder = ClientConfig::builder_with_provider(provider.clone());
                builder.with_protocol_versions(&[&TLS13]).expect("the provider supports TLS 1.3")
            }
            _ => tls_builder(),
        };
        let own_roots = own_roots.map(|store| store.roots).unwrap_or_default();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { roots, own_roots, checks_name, algorithms });
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let [certificate, key] = ["sslcert", "sslkey"].map(|name| parameters.take(name).map(|path| context.path(path)));
        let (certificate, key) = match certificate {
            _ if mode == "disable" => (None, None),
            None => (home_file(".postgresql/postgresql.crt"), key.or_else(|| home_file(".postgresql/postgresql.key"))),
            named => (named, key),
        };
        let mut config = match &certificate {
            Some(path) => {
                let identity = identity(path, key.as_ref().unwrap_or(path), &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        let files = [authority, certificate, key, context.ca_file.clone()].into_iter().flatten().collect();
        Ok(Self { config, first, second, files })
    }
}

/// Loads the client's certificate and key. The certificate may be of a version that rustls cannot read, so only a
/// definite mismatch or an empty file is refused.
fn identity(certificate: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|cause| unusable("sslcert", cause))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("sslkey", cause))?;
    let key = provider.key_provider.load_private_key(key).map_err(|cause| unusable("sslkey", cause))?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Err(
            cause @ (rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)
            | rustls::Error::NoCertificatesPresented),
        ) => Err(unusable("sslcert", cause)),
        _ => Ok(identity),
    }
}

fn unusable(parameter: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::config(format!("cannot use `{parameter}`"))
        .caused_by(cause)
        .help("name a PEM file; a relative path starts at the pipeline file")
}
