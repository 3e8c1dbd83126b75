//! The certificate authorities that TLS clients trust.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    pki_types::{CertificateDer, pem::PemObject},
};

const MAX_PEM_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot read certificates from {}: {reason}", path.display())]
    Certificates { path: PathBuf, reason: String },
    #[error("cannot set up an HTTP client")]
    Client(#[from] reqwest::Error),
}

/// The start of every TLS client's configuration.
pub fn tls_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
}

/// The certificate authorities in a PEM file, and no others.
pub fn read_certificates(path: &Path) -> Result<RootCertStore, SetupError> {
    let unreadable = |reason: String| SetupError::Certificates { path: path.to_owned(), reason };
    let mut file = File::open(path).map_err(|error| unreadable(error.to_string()))?.take(MAX_PEM_BYTES + 1);
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_reader_iter(&mut file).collect();
    if file.limit() == 0 {
        return Err(unreadable(format!("it is larger than {} MiB", MAX_PEM_BYTES >> 20)));
    }
    let certificates = certificates.map_err(|error| unreadable(error.to_string()))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(unreadable("it holds no PEM certificate".into()));
    }
    Ok(roots)
}

/// The system's certificate authorities. `SSL_CERT_FILE` and `SSL_CERT_DIR` name others.
pub fn system_certificates() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The system's certificate authorities, and those in `ca_file`.
pub fn trusted_roots(ca_file: Option<&Path>) -> Result<RootCertStore, SetupError> {
    static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(system_certificates());
        roots
    });
    let mut roots = SYSTEM.clone();
    if let Some(path) = ca_file {
        roots.extend(read_certificates(path)?.roots);
    }
    Ok(roots)
}
