//! How the client logs in with each kind of profile, and follows one that expires or is replaced.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex},
};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::{Form, Json, Router, http::HeaderMap};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::{TimeDelta, Utc};
use deltatap_sharing::{Client, ErrorKind, Profile};
use serde_json::{Value, json};

use crate::rig::{Rig, bearer, client_for, serve, table};

/// Each request's `Authorization` header and form.
type Exchanges = Arc<Mutex<Vec<(Option<String>, HashMap<String, String>)>>>;

/// Hands out `tokens` in turn, and then the last one again.
async fn token_endpoint(tokens: &'static [&str], expires_in: Value) -> (String, Exchanges) {
    let exchanges = Exchanges::default();
    let received = exchanges.clone();
    let issue = async move |headers: HeaderMap, Form(form)| {
        let mut received = received.lock().unwrap();
        received.push((headers.get("authorization").map(|value| value.to_str().unwrap().to_owned()), form));
        Json(json!({"access_token": tokens[received.len().min(tokens.len()) - 1], "expires_in": expires_in}))
    };
    (serve(Router::new().fallback(issue)).await, exchanges)
}

async fn rig() -> Rig {
    Rig::start_with(|config| config.token = "right".into()).await
}

#[tokio::test]
async fn oauth_tokens_are_reused_until_they_expire_or_are_refused() {
    let rig = rig().await;
    for (tokens, expires_in, expected) in [
        (&["right"][..], json!("3600"), Ok(1)),
        (&["right"], json!(300), Ok(1)),
        (&["right"], json!(null), Ok(1)),
        (&["right"], json!(0), Ok(2)),
        (&["revoked", "right"], json!(3600), Ok(2)),
        (&["revoked"], json!(3600), Err(ErrorKind::Unauthorized)),
    ] {
        let (url, exchanges) = token_endpoint(tokens, expires_in).await;
        let profile = json!({
            "shareCredentialsVersion": 2, "type": "oauth_client_credentials", "endpoint": rig.server.endpoint(),
            "tokenEndpoint": url, "clientId": "id", "clientSecret": "secret", "scope": "read all",
        });
        let client = client_for(&profile.to_string()).build().unwrap();
        let outcome = client.version(&table()).await.and(client.version(&table()).await);
        let exchanges = exchanges.lock().unwrap();
        assert_eq!(outcome.map(|_| exchanges.len()).map_err(|error| error.kind()), expected);
        let (authorization, form) = &exchanges[0];
        assert_eq!(authorization.as_deref(), Some("Basic aWQ6c2VjcmV0"));
        assert_eq!([&form["grant_type"], &form["scope"]], ["client_credentials", "read all"]);
    }
}

#[tokio::test]
async fn a_private_key_signs_an_assertion_that_its_public_key_verifies() {
    let rig = rig().await;
    let rsa = (None, &rcgen::PKCS_RSA_SHA256, &RSA_PKCS1_2048_8192_SHA256 as _);
    for (algorithm, kind, verifier) in
        [rsa, (Some("ES256"), &rcgen::PKCS_ECDSA_P256_SHA256, &ECDSA_P256_SHA256_FIXED as _)]
    {
        let (url, exchanges) = token_endpoint(&["right"], json!(3600)).await;
        let folder = tempfile::tempdir().unwrap();
        let key = rcgen::KeyPair::generate_for(kind).unwrap();
        let profile = json!({
            "shareCredentialsVersion": 2, "type": "oauth_jwt_bearer_private_key_jwt", "endpoint": rig.server.endpoint(),
            "auth": {
                "tokenEndpoint": url, "clientId": "me", "issuer": "login", "audience": "shares",
                "privateKey": {"privateKeyFile": "key.pem", "keyId": "k1", "algorithm": algorithm},
            },
        });
        fs::write(folder.path().join("key.pem"), key.serialize_pem()).unwrap();
        fs::write(folder.path().join("config.share"), profile.to_string()).unwrap();
        let client = Client::new(Profile::from_file(folder.path().join("config.share")).unwrap()).unwrap();
        assert_eq!(client.version(&table()).await.unwrap(), 3);

        let (authorization, form) = exchanges.lock().unwrap().remove(0);
        assert_eq!((authorization, form["grant_type"].as_str()), (None, "urn:ietf:params:oauth:grant-type:jwt-bearer"));
        let (message, signature) = form["assertion"].rsplit_once('.').unwrap();
        let public = UnparsedPublicKey::new(verifier, key.public_key_raw());
        public.verify(message.as_bytes(), &BASE64.decode(signature).unwrap()).unwrap();
        let parts: Vec<Value> =
            message.split('.').map(|part| serde_json::from_slice(&BASE64.decode(part).unwrap()).unwrap()).collect();
        assert_eq!([&parts[0]["alg"], &parts[0]["kid"]], [algorithm.unwrap_or("RS256"), "k1"]);
        assert_eq!([&parts[1]["iss"], &parts[1]["aud"], &parts[1]["resource"]], ["me", "login", "shares"]);
    }
}

#[tokio::test]
async fn a_basic_profile_sends_its_password_on_every_call() {
    let echo =
        async |headers: HeaderMap| Json(json!({"items": [{"name": headers["authorization"].to_str().unwrap()}]}));
    let url = serve(Router::new().fallback(echo)).await;
    let profile =
        json!({"shareCredentialsVersion": 2, "type": "basic", "endpoint": url, "username": "id", "password": "secret"});
    let shares = client_for(&profile.to_string()).build().unwrap().shares().await.unwrap();
    assert_eq!(shares[0].name, "Basic aWQ6c2VjcmV0");
}

#[tokio::test]
async fn an_expired_profile_is_explained_and_its_replacement_is_picked_up() {
    let rig = rig().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut expired = bearer(rig.server.endpoint(), "stale");
    expired["expirationTime"] = json!("2020-01-31T00:00:00Z");
    fs::write(&file, expired.to_string()).unwrap();
    let client = Client::new(Profile::from_file(&file).unwrap()).unwrap();
    let error = client.version(&table()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unauthorized && error.to_string().contains("expired on 2020-01-31"), "{error}");

    for contents in [rig.server.profile().as_str(), "{\"half written"] {
        fs::write(&file, contents).unwrap();
        assert_eq!(client.version(&table()).await.unwrap(), 3);
    }
}

#[tokio::test]
async fn an_expiry_within_a_week_is_warned_of_once() {
    let rig = rig().await;
    let log = tempfile::NamedTempFile::new().unwrap();
    // Global, because a subscriber of one thread can miss an event that another thread has met first.
    tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap())).init();
    for (days, warnings) in [(8, 0), (6, 1)] {
        let expiry = Utc::now() + TimeDelta::days(days);
        let mut profile = bearer(rig.server.endpoint(), "right");
        profile["expirationTime"] = json!(expiry);
        let client = client_for(&profile.to_string()).build().unwrap();
        for _ in 0..2 {
            client.version(&table()).await.unwrap();
        }
        assert_eq!(fs::read_to_string(&log).unwrap().matches(&format!("expires on {expiry}")).count(), warnings);
    }
}
