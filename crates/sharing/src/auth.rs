//! Turns a profile into an `Authorization` header. It follows changes to the profile's file, and renews OAuth tokens.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{TimeDelta, Utc};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use serde_json::Value;
use url::Url;

use crate::{
    Error, ErrorKind, Profile, Result, Secret,
    profile::{Credentials, OAuthGrant},
    transport::Transport,
};

const EXPIRY_NOTICE: TimeDelta = TimeDelta::days(7);
const RENEWAL_MARGIN: Duration = Duration::from_secs(600);

/// Reads the profile's file again for every request, and makes a new [`Authenticator`] when it has changed.
pub(crate) struct ProfileFollower(Mutex<Arc<Authenticator>>);

impl ProfileFollower {
    pub(crate) fn new(profile: Profile) -> Self {
        Self(Mutex::new(Authenticator::new(profile)))
    }

    pub(crate) fn current(&self) -> Arc<Authenticator> {
        let mut current = self.0.lock().expect("no holder panics");
        // Only a regular file is read again, because a pipe can be read only once. While the file is not valid, as when
        // it is being rewritten, the last good profile stays in use.
        if let Some(file) = current.profile.file.as_ref().filter(|file| file.is_file())
            && let Ok(profile) = Profile::from_file(file)
            && profile != current.profile
        {
            tracing::info!(profile = %file.display(), "the profile has changed; using its new contents");
            *current = Authenticator::new(profile);
        }
        current.clone()
    }
}

/// Makes the headers for one version of a profile, and caches its OAuth token.
pub(crate) struct Authenticator {
    pub profile: Profile,
    expiry_warning: std::sync::Once,
    access_token: tokio::sync::Mutex<Option<AccessToken>>,
}

struct AccessToken {
    token: Secret,
    obtained: Instant,
    usable_for: Duration,
}

pub(crate) struct Authorization {
    pub header: HeaderValue,
    /// The secrets in the header. They are removed from any error message that the server sends back.
    pub secrets: Vec<Secret>,
}

impl Authorization {
    fn new(scheme: &str, secrets: Vec<Secret>) -> Result<Self> {
        let mut header = HeaderValue::try_from(format!("{scheme} {}", secrets[0].expose()))
            .map_err(|_| Error::invalid("the token holds a line break or another control character"))?;
        header.set_sensitive(true);
        Ok(Self { header, secrets })
    }

    fn bearer(token: &Secret) -> Result<Self> {
        Self::new("Bearer", vec![token.clone()])
    }

    fn basic(username: &str, password: &Secret) -> Result<Self> {
        let encoded = BASE64_STANDARD.encode(format!("{username}:{}", password.expose()));
        Self::new("Basic", vec![encoded.into(), password.clone()])
    }
}

impl Authenticator {
    fn new(profile: Profile) -> Arc<Self> {
        Arc::new(Self { profile, expiry_warning: std::sync::Once::new(), access_token: Default::default() })
    }

    pub(crate) async fn authorization(&self, transport: &Transport) -> Result<Authorization> {
        self.warn_of_expiry();
        match &self.profile.credentials {
            Credentials::Bearer(token) => Authorization::bearer(token),
            Credentials::Basic { username, password } => Authorization::basic(username, password),
            Credentials::OAuth { token_endpoint, grant } => {
                // The lock is held while a token is fetched, so concurrent calls wait for that token and share it.
                let mut cached = self.access_token.lock().await;
                let access = match cached.take() {
                    Some(access) if access.obtained.elapsed() < access.usable_for => access,
                    _ => exchange(transport, token_endpoint, grant).await?,
                };
                Authorization::bearer(&cached.insert(access).token)
            }
        }
    }

    /// Drops an OAuth token that the server refused. Returns whether the profile can fetch another.
    pub(crate) async fn forget(&self, refused: &Authorization) -> bool {
        self.access_token.lock().await.take_if(|access| refused.secrets.contains(&access.token));
        matches!(self.profile.credentials, Credentials::OAuth { .. })
    }

    /// If the server refused the credentials, adds the likely reason to the front of the error's message.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match self.profile.expires_at() {
            Some(expiry) if error.kind() == ErrorKind::Unauthorized && expiry <= Utc::now() => {
                error.because(format!("the profile's token expired on {expiry}"))
            }
            _ if error.status() == Some(401) => error.because("the profile's credentials were refused"),
            _ => error,
        }
    }

    fn warn_of_expiry(&self) {
        let now = Utc::now();
        if let Some(expiry) = self.profile.expires_at().filter(|expiry| *expiry - now < EXPIRY_NOTICE) {
            let expires = if expiry <= now { "expired" } else { "expires" };
            self.expiry_warning.call_once(|| {
                tracing::warn!("the profile's token {expires} on {expiry}; ask the provider for a new profile");
            });
        }
    }
}

/// Fetches an access token from the OAuth token endpoint.
async fn exchange(transport: &Transport, endpoint: &Url, grant: &OAuthGrant) -> Result<AccessToken> {
    let request = transport.http.post(endpoint.clone()).header(ACCEPT, "application/json");
    let (request, secrets) = match grant {
        OAuthGrant::ClientSecret { client_id, secret, scope } => {
            let Authorization { header, secrets } = Authorization::basic(client_id, secret)?;
            let form = [("grant_type", Some("client_credentials")), ("scope", scope.as_deref())];
            (request.header(AUTHORIZATION, header).form(&form), secrets)
        }
        OAuthGrant::Jwt(grant) => {
            let assertion = grant.assertion()?;
            let form =
                [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", assertion.expose())];
            (request.form(&form), vec![assertion])
        }
    };
    let obtained = Instant::now();
    let answer = transport.send(request, "the OAuth token endpoint", &secrets).await.map_err(|error| {
        // OAuth reports wrong credentials as a bad request.
        if error.status() == Some(400) { error.with_kind(ErrorKind::Unauthorized) } else { error }
    })?;
    let reply: Value = answer.json().await?;
    let seconds = &reply["expires_in"];
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.trim().parse().ok());
    // OAuth lets a server leave the lifetime out. Such a token is used until it is refused.
    let lifetime = seconds.map_or(Duration::MAX, |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let token = reply["access_token"].as_str();
    let token = token.ok_or_else(|| Error::protocol("the OAuth token endpoint sent no `access_token`"))?;
    Ok(AccessToken { token: token.into(), obtained, usable_for: lifetime - RENEWAL_MARGIN.min(lifetime / 2) })
}
