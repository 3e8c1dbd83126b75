//! Builds HTTP clients with deltatap's timeouts, proxies and trusted certificates.

use std::{path::Path, sync::Mutex, time::Duration};

use reqwest::{Client, ClientBuilder};
use rustls::pki_types::TrustAnchor;
use tokio::runtime::{self, Handle};

use crate::{SetupError, descriptor_limit, read_certificates, tls_builder, trusted_roots};

/// How long a server may stay silent. Nothing limits a whole request, because files may be huge.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The idle connections to one host may take one in this many of the process's descriptors.
const IDLE_SHARE: u64 = 16;

/// Callers with equal keys share a client. The runtime is part of the key, because a connection works only while the
/// runtime that opened it is running.
#[derive(PartialEq)]
struct ClientKey {
    runtime: runtime::Id,
    authorities: Vec<TrustAnchor<'static>>,
}

/// A client that trusts the system's authorities and `ca_file`, and obeys `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
///
/// Callers share its connections, so a thousand tables in one bucket do not each keep their own.
pub fn http_client(ca_file: Option<&Path>) -> Result<Client, SetupError> {
    static CLIENTS: Mutex<Vec<(ClientKey, Client)>> = Mutex::new(Vec::new());
    let build = || Result::<_, SetupError>::Ok(http_client_builder(ca_file)?.build()?);
    let Ok(runtime) = Handle::try_current() else { return build() };
    let authorities = ca_file.map(read_certificates).transpose()?.map(|store| store.roots).unwrap_or_default();
    let key = ClientKey { runtime: runtime.id(), authorities };
    let mut clients = CLIENTS.lock().expect("no panic holds the lock");
    if let Some((_, client)) = clients.iter().find(|(existing, _)| *existing == key) {
        return Ok(client.clone());
    }
    let client = build()?;
    clients.push((key, client.clone()));
    Ok(client)
}

/// The settings of [`http_client`], for a caller that changes some.
pub fn http_client_builder(ca_file: Option<&Path>) -> Result<ClientBuilder, SetupError> {
    let tls = tls_builder().with_root_certificates(trusted_roots(ca_file)?).with_no_client_auth();
    Ok(Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("deltatap/", env!("CARGO_PKG_VERSION")))
        // A redirect would otherwise pass a signed URL on to the next host.
        .referer(false)
        .pool_max_idle_per_host(usize::try_from(descriptor_limit() / IDLE_SHARE).unwrap_or(usize::MAX))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(IDLE_TIMEOUT))
}
