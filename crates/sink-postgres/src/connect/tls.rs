//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.

use std::{path::PathBuf, sync::Arc};

use deltatap_core::{Context, Error, Result};
use deltatap_net::{read_certificates, tls_builder, trusted_roots};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;

use super::parameters::Parameters;

pub(super) struct Tls {
    pub(super) config: ClientConfig,
    pub(super) first: SslMode,
    /// What to try if the server turns `first` away.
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
            "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
            "require" | "verify-ca" | "verify-full" => (SslMode::Require, None),
            _ => {
                return Err(Error::config("`sslmode` is not one that Postgres has")
                    .help("use disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        let checks_name = mode == "verify-full";
        let authority = authority.filter(|_| !system).map(|path| context.path(path));
        let authority = authority.or_else(|| context.ca_file.clone().filter(|_| mode == "verify-ca" && !system));
        let roots = match &authority {
            _ if mode == "disable" => None,
            Some(path) => Some(read_certificates(path)),
            None if checks_name => Some(trusted_roots(context.ca_file.as_deref())),
            None if system || mode == "verify-ca" => {
                return Err(Error::config("anyone can get a certificate from the system's authorities")
                    .help("set `sslmode=verify-full`, or name the provider's CA file in `sslrootcert`"));
            }
            None => None,
        };
        let roots = roots.transpose().map_err(|cause| unusable("sslrootcert", cause))?;

        let builder = tls_builder();
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        let verifier = Arc::new(Verifier { roots, checks_name, algorithms });
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let [certificate, key] = ["sslcert", "sslkey"].map(|name| parameters.take(name).map(|path| context.path(path)));
        let mut config = match &certificate {
            Some(path) => {
                let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
                let chain = chain.map_err(|cause| unusable("sslcert", cause))?;
                let key = PrivateKeyDer::from_pem_file(key.as_ref().unwrap_or(path));
                let key = key.map_err(|cause| unusable("sslkey", cause))?;
                builder.with_client_auth_cert(chain, key).map_err(|cause| unusable("sslcert", cause))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        let files = [authority, certificate, key, context.ca_file.clone()].into_iter().flatten().collect();
        Ok(Self { config, first, second, files })
    }
}

fn unusable(parameter: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::config(format!("cannot use `{parameter}`"))
        .caused_by(cause)
        .help("name a PEM file; a relative path starts at the pipeline file")
}

/// Checks as much of a certificate as the mode asks for.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
