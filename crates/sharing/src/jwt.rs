//! The signed assertion of the OAuth JWT grant (RFC 7523).

use std::path::PathBuf;

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, RsaEncoding, RsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::json;
use uuid::Uuid;

use crate::{Error, Result, Secret, small_file};

const LIFETIME_SECONDS: i64 = 120;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JwtGrant {
    pub client_id: String,
    pub issuer: String,
    pub audience: String,
    pub scope: Option<String>,
    pub key_file: PathBuf,
    pub key_id: String,
    pub algorithm: String,
}

impl JwtGrant {
    pub(crate) fn assertion(&self) -> Result<Secret> {
        let now = Utc::now().timestamp();
        let header = json!({"alg": self.algorithm, "kid": self.key_id, "typ": "JWT"});
        // The profile's `issuer` is the authorisation server, which issues access tokens. This assertion is addressed
        // to that server, so `issuer` goes in `aud`.
        let mut claims = json!({
            "iss": self.client_id,
            "aud": self.issuer,
            "resource": self.audience,
            "iat": now,
            "exp": now + LIFETIME_SECONDS,
            "jti": Uuid::new_v4().to_string(),
        });
        if let Some(scope) = &self.scope {
            claims["scope"] = json!(scope);
        }
        let message = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let signature = self.sign(message.as_bytes()).map_err(|fault| {
            Error::invalid(format!("cannot sign with the private key {}: {fault}", self.key_file.display()))
        })?;
        Ok(format!("{message}.{}", BASE64.encode(signature)).into())
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, String> {
        let pem = small_file::read(&self.key_file).map_err(|error| error.to_string())?;
        let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| "it holds no unencrypted PEM key")?;
        let key = key.secret_der();
        match self.algorithm.as_str() {
            "RS256" => sign_rsa(&signature::RSA_PKCS1_SHA256, key, message),
            "RS384" => sign_rsa(&signature::RSA_PKCS1_SHA384, key, message),
            "RS512" => sign_rsa(&signature::RSA_PKCS1_SHA512, key, message),
            "PS256" => sign_rsa(&signature::RSA_PSS_SHA256, key, message),
            "PS384" => sign_rsa(&signature::RSA_PSS_SHA384, key, message),
            "PS512" => sign_rsa(&signature::RSA_PSS_SHA512, key, message),
            "ES256" => sign_ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, key, message),
            "ES384" => sign_ecdsa(&signature::ECDSA_P384_SHA384_FIXED_SIGNING, key, message),
            _ => return Err("`algorithm` must be RS256, RS384, RS512, PS256, PS384, PS512, ES256 or ES384".into()),
        }
        .ok_or_else(|| format!("it is not a key for {}", self.algorithm))
    }
}

fn sign_rsa(padding: &'static dyn RsaEncoding, der: &[u8], message: &[u8]) -> Option<Vec<u8>> {
    let key = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?;
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(padding, &SystemRandom::new(), message, &mut signature).ok()?;
    Some(signature)
}

fn sign_ecdsa(curve: &'static EcdsaSigningAlgorithm, der: &[u8], message: &[u8]) -> Option<Vec<u8>> {
    let key = EcdsaKeyPair::from_private_key_der(curve, der).ok()?;
    Some(key.sign(&SystemRandom::new(), message).ok()?.as_ref().to_vec())
}
