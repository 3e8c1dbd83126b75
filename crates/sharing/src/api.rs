//! Authenticated requests to the sharing server.
//!
//! Invariant: only this module puts the profile's credentials on a request to the server. Downloads do not pass
//! through it.

use reqwest::{Method, RequestBuilder, header::AUTHORIZATION};

use crate::{
    Profile, Result, Secret,
    auth::ProfileFollower,
    transport::{IncomingResponse, Transport},
};

/// What error messages call the server.
pub(crate) const SERVER: &str = "the sharing server";

pub(crate) struct Api {
    transport: Transport,
    profile: ProfileFollower,
}

impl Api {
    pub(crate) fn new(transport: Transport, profile: Profile) -> Self {
        Self { transport, profile: ProfileFollower::new(profile) }
    }

    /// The same connections and retry policy, with no credentials.
    pub(crate) fn transport(&self) -> &Transport {
        &self.transport
    }

    pub(crate) fn profile(&self) -> Profile {
        self.profile.current().profile.clone()
    }

    /// Sends a request to `path` below the profile's endpoint, and retries transient failures.
    ///
    /// `prepare` adds the request's parameters or body. `read` reads the response, and its failures are retried too.
    /// It is given the secrets that were sent, so that it can keep them out of its errors.
    pub(crate) async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        method: Method,
        path: &[&str],
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(IncomingResponse, Vec<Secret>) -> F,
    ) -> Result<T> {
        self.transport.retrying(|| self.call_once(method.clone(), path, &prepare, &read)).await
    }

    /// A [`call`](Self::call) without retries. It sends the request a second time only to renew a refused OAuth token.
    pub(crate) async fn call_once<T, F: Future<Output = Result<T>>>(
        &self,
        method: Method,
        path: &[&str],
        prepare: &impl Fn(RequestBuilder) -> RequestBuilder,
        read: &impl Fn(IncomingResponse, Vec<Secret>) -> F,
    ) -> Result<T> {
        let transport = &self.transport;
        let mut renewed = false;
        loop {
            let authenticator = self.profile.current();
            let authorization = authenticator.authorization(transport).await?;
            let mut url = authenticator.profile.endpoint().clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            let request = transport.http.request(method.clone(), url).header(AUTHORIZATION, &authorization.header);
            match transport.send(prepare(request), SERVER, &authorization.secrets).await {
                Ok(answer) => return read(answer, authorization.secrets).await,
                Err(error) if error.status() == Some(401) && !renewed && authenticator.forget(&authorization).await => {
                    renewed = true;
                }
                Err(error) => return Err(authenticator.explain(error)),
            }
        }
    }
}
