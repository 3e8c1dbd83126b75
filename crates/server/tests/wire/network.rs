//! Private certificate authorities and company proxies.

use std::{
    env,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use deltatap_core::Context;
use deltatap_sharing::ErrorKind;
use deltatap_storage::{Location, StorageOptions, classify};
use deltatap_testkit::tls::Identity;
use object_store::ObjectStoreExt;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::rig::{Rig, client_for, table};

/// The server behind TLS, with a certificate from an authority of its own.
struct Https {
    address: String,
    profile: String,
    ca_file: NamedTempFile,
}

async fn https(rig: &Rig) -> Https {
    let identity = Identity::generate();
    let endpoint = identity.secure(rig.server.endpoint()).await;
    let profile = rig.server.profile().replace(rig.server.endpoint(), &endpoint);
    Https { address: endpoint.split('/').nth(2).unwrap().into(), profile, ca_file: identity.ca_file }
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

#[tokio::test]
async fn an_object_store_that_is_not_trusted_is_a_mistake_and_no_passing_fault() {
    let rig = Rig::start().await;
    let endpoint = format!("https://{}", https(&rig).await.address);
    let options = [("access_key_id", "test"), ("secret_access_key", "test"), ("endpoint", &endpoint)];
    let file = Location::open("s3://lake/t", &StorageOptions::from_iter(options), &Context::default()).unwrap();
    let error = classify(&file, file.store().get(file.prefix()).await.unwrap_err());
    assert!(error.kind() == deltatap_core::ErrorKind::Config && format!("{error:#}").contains("ca_file"), "{error:?}");
}

/// Environment variables apply to the whole process. So this test starts itself again as a child process, with the
/// variables set, and the child acts as the client.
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
            let mut connection = BufReader::new(connection);
            let mut request = String::new();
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
