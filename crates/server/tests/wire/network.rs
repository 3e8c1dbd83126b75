//! Private authorities and company proxies.

use std::{
    env, fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use deltatap_sharing::ErrorKind;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};
use tokio_rustls::TlsAcceptor;

use crate::rig::{Rig, client_for, table};

/// The server behind TLS, with a certificate from an authority of its own.
struct Https {
    address: String,
    profile: String,
    ca_file: NamedTempFile,
}

async fn https(rig: &Rig) -> Https {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivateKeyDer::try_from(key.serialize_der()).unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let ca_file = NamedTempFile::new().unwrap();
    fs::write(&ca_file, authority.pem()).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let plain = rig.server.endpoint().split('/').nth(2).unwrap().to_owned();
    let profile = rig.server.profile().replace(&format!("http://{plain}"), &format!("https://{address}"));
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            if let Ok(mut secured) = acceptor.accept(connection).await {
                let mut server = TcpStream::connect(&plain).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut secured, &mut server).await });
            }
        }
    });
    Https { address, profile, ca_file }
}

async fn version(profile: &str, ca_file: Option<&Path>) -> deltatap_sharing::Result<u64> {
    client_for(profile).http(deltatap_net::http_client(ca_file).unwrap()).build().unwrap().version(&table()).await
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_its_file_is_given() {
    let rig = Rig::start().await;
    let https = https(&rig).await;
    assert_eq!(version(&https.profile, Some(https.ca_file.path())).await.unwrap(), 3);
    let error = version(&https.profile, None).await.unwrap_err();
    assert_eq!((error.kind(), error.is_transient()), (ErrorKind::Certificate, false), "{error}");
}

/// The environment belongs to the whole process, so the client's half runs in a copy of this test.
#[tokio::test]
async fn https_proxy_and_no_proxy_are_obeyed() {
    if let (Ok(profile), Ok(ca_file)) = (env::var("CLIENT_PROFILE"), env::var("CLIENT_CA_FILE")) {
        return assert_eq!(version(&profile, Some(ca_file.as_ref())).await.unwrap(), 3);
    }
    let rig = Rig::start().await;
    let Https { address, profile, ca_file } = https(&rig).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    let tunnels = Arc::new(AtomicUsize::new(0));
    let opened = tunnels.clone();
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let (mut connection, mut request) = (BufReader::new(connection), String::new());
            while connection.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            assert!(request.starts_with(&format!("CONNECT {address} ")), "{request}");
            opened.fetch_add(1, Ordering::SeqCst);
            connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            drop(copy_bidirectional(&mut connection, &mut TcpStream::connect(&address).await.unwrap()).await);
        }
    });
    for (no_proxy, expected) in [("127.0.0.1", 0), ("", 1)] {
        let client = Command::new(env::current_exe().unwrap())
            .args(["--exact", "network::https_proxy_and_no_proxy_are_obeyed"])
            .envs([("HTTPS_PROXY", proxy.as_str()), ("NO_PROXY", no_proxy), ("CLIENT_PROFILE", &profile)])
            .env("CLIENT_CA_FILE", ca_file.path())
            .output();
        let output = client.await.unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(tunnels.load(Ordering::SeqCst), expected);
    }
}
