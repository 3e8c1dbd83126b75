//! The server's certificate.

use std::{path::Path, sync::Arc};

use deltatap_core::{Error, Result};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// The `certificate` file holds the server's own certificate first, and then any intermediate ones.
    pub fn from_pem_files(certificate: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
            .map_err(|cause| unreadable("certificate", certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("key", key, cause))?;
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| {
                Error::config("the certificate and the key do not go together")
                    .caused_by(cause)
                    .help("give the key of the first certificate in the file")
            })?;
        Ok(Self(Arc::new(config).into()))
    }
}

fn unreadable(what: &str, path: &Path, cause: pem::Error) -> Error {
    let error = Error::config(format!("cannot read a {what} from {}", path.display()));
    let error = error.help("give a PEM file with no password").at(what);
    // The parser's own errors may quote a line of the key.
    if let pem::Error::Io(cause) = cause { error.caused_by(cause) } else { error }
}
