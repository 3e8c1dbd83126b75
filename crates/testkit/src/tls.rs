//! A private certificate authority, and HTTPS from it.

use std::{fs, sync::Arc};

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer};
use tempfile::NamedTempFile;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

/// A certificate for 127.0.0.1, from an authority that nobody trusts yet.
pub struct Identity {
    pub ca_file: NamedTempFile,
    pub certificate: Certificate,
    pub key: KeyPair,
}

impl Identity {
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let ca_file = NamedTempFile::new().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(&ca_file, authority.pem()).unwrap();
        Self { ca_file, certificate, key }
    }

    /// Puts TLS in front of the server of an `http://` URL, and gives the URL that leads through it.
    pub async fn secure(&self, url: &str) -> String {
        let key = PrivateKeyDer::try_from(self.key.serialize_der()).unwrap();
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![self.certificate.der().clone()], key)
            });
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let plain = url.split('/').nth(2).expect("a URL has a host").to_owned();
        let secure = url.replace(&format!("http://{plain}"), &format!("https://{}", listener.local_addr().unwrap()));
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                if let Ok(mut secured) = acceptor.accept(connection).await {
                    let mut server = TcpStream::connect(&plain).await.unwrap();
                    tokio::spawn(async move { copy_bidirectional(&mut secured, &mut server).await });
                }
            }
        });
        secure
    }
}
