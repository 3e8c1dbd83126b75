use std::{path::Path, time::Duration};

use reqwest::{Client, ClientBuilder};

use crate::{SetupError, tls_builder, trusted_roots};

/// How long a server may stay silent. Nothing limits a whole request, because files may be huge.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client that trusts the system's authorities and `ca_file`, and obeys `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
pub fn http_client(ca_file: Option<&Path>) -> Result<Client, SetupError> {
    Ok(http_client_builder(ca_file)?.build()?)
}

/// The settings of [`http_client`], for a caller that changes some.
pub fn http_client_builder(ca_file: Option<&Path>) -> Result<ClientBuilder, SetupError> {
    let tls = tls_builder().with_root_certificates(trusted_roots(ca_file)?).with_no_client_auth();
    Ok(Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("deltatap/", env!("CARGO_PKG_VERSION")))
        // A redirect would otherwise pass a signed URL on to the next host.
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(IDLE_TIMEOUT))
}
