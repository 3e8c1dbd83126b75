//! Reads profiles.
//!
//! Invariant: an error never quotes a credential. That is why a profile is read field by field: a deserialiser's errors
//! would quote the values.

use std::path::{Path, PathBuf};

use chrono::{DateTime, NaiveDateTime, Utc};
use serde_json::Value;
use url::Url;

use crate::{Error, Result, Secret, jwt::JwtGrant, small_file};

/// The keys whose values are text.
const TEXT_KEYS: [&str; 15] = [
    "endpoint",
    "type",
    "bearerToken",
    "expirationTime",
    "username",
    "password",
    "tokenEndpoint",
    "clientId",
    "clientSecret",
    "scope",
    "issuer",
    "audience",
    "privateKeyFile",
    "keyId",
    "algorithm",
];

/// A server's address and the credentials for it, as a provider hands them out in a `config.share` file.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    endpoint: Url,
    expires_at: Option<DateTime<Utc>>,
    pub(crate) credentials: Credentials,
    pub(crate) file: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Credentials {
    Bearer(Secret),
    Basic { username: String, password: Secret },
    OAuth { token_endpoint: Url, grant: OAuthGrant },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum OAuthGrant {
    ClientSecret { client_id: String, secret: Secret, scope: Option<String> },
    Jwt(Box<JwtGrant>),
}

impl Profile {
    /// Reads a profile file. A client made from it follows the file when the credentials in it are replaced.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = small_file::read(path).map_err(|error| {
            // The path is shown only if it exists or has a short extension. Otherwise it may be a token that someone
            // gave by mistake.
            if path.exists() || path.extension().is_some_and(|extension| extension.len() <= "share".len()) {
                return Error::invalid(format!("cannot read the profile {}: {error}", path.display()));
            }
            Error::invalid("the profile is neither a file that exists, such as config.share, nor its JSON")
        })?;
        let invalid = |fault| Error::invalid(format!("the profile {} is not valid: {fault}", path.display()));
        let text = decode(&bytes).map_err(invalid)?;
        parse(&text, Some(path)).map_err(|fault| explained(&text, fault, invalid))
    }

    pub fn from_json(text: &str) -> Result<Self> {
        let invalid = |fault| Error::invalid(format!("the profile is not valid: {fault}"));
        parse(text, None).map_err(|fault| explained(text, fault, invalid))
    }

    /// Takes the profile's JSON itself, or else a path, which is relative to `base`.
    pub fn from_json_or_file(text: &str, base: &Path) -> Result<Self> {
        if Self::is_inline(text) {
            Self::from_json(text)
        } else {
            Self::from_file(base.join(text).components().collect::<PathBuf>())
        }
    }

    /// Whether `text` was meant as JSON, even if a shell has removed its quotes. JSON must not be mistaken for a path,
    /// because errors show paths.
    pub fn is_inline(text: &str) -> bool {
        ['{', '"', ':'].into_iter().filter(|&mark| text.contains(mark)).count() >= 2
    }

    pub fn endpoint(&self) -> &Url {
        &self.endpoint
    }

    /// When the bearer token expires, according to the profile. It may work for longer: providers can extend a token.
    pub fn expires_at(&self) -> Option<DateTime<Utc>> {
        self.expires_at
    }
}

/// The error for `fault`. If a value lacks its quotes, the error says that instead: it is the usual mistake in a
/// profile that was typed from a manual.
fn explained(text: &str, fault: String, invalid: impl Fn(String) -> Error) -> Error {
    let is_json = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).is_ok();
    match unquoted_value(text).filter(|_| !is_json) {
        Some((key, line)) => invalid(format!("on line {line}, the value of `{key}` needs quotes"))
            .with_remedy("put straight double quotes around the value, as in `\"key\": \"value\"`"),
        None => invalid(fault),
    }
}

/// The first key whose text is not in double quotes, and its line. Only known keys are shown, as anything else may be
/// a piece of a secret.
fn unquoted_value(text: &str) -> Option<(&'static str, usize)> {
    let lowered = text.to_ascii_lowercase();
    let unquoted_at = |key: &str| {
        let quoted_key = format!("\"{}\"", key.to_ascii_lowercase());
        let after_key = lowered.find(&quoted_key)? + quoted_key.len();
        let value = lowered[after_key..].trim_start().strip_prefix(':')?.trim_start();
        let is_fine = value.is_empty() || value.starts_with('"') || value.starts_with("null");
        (!is_fine).then_some(after_key)
    };
    let (at, key) = TEXT_KEYS.into_iter().filter_map(|key| Some((unquoted_at(key)?, key))).min()?;
    Some((key, lowered[..at].lines().count()))
}

/// Reads UTF-8, or the UTF-16 in which Windows PowerShell saves redirected text.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => char::decode_utf16(wide.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)))
            .map(Result::ok)
            .collect(),
        None => String::from_utf8(bytes.into()).ok(),
    };
    text.ok_or_else(|| "it is not UTF-8".into())
}

fn parse(text: &str, file: Option<&Path>) -> Result<Profile, String> {
    if text.len() as u64 > small_file::MAX_BYTES {
        return Err(small_file::TOO_LARGE.into());
    }
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is not JSON: {error}"))?;
    let fields = ProfileFields(&json);
    match fields.required("shareCredentialsVersion")?.parse::<u32>() {
        Ok(1 | 2) => {}
        Ok(newer @ 3..) => return Err(format!("its version is {newer}, and this release reads 1 and 2; upgrade")),
        _ => return Err("`shareCredentialsVersion` must be 1 or 2".into()),
    }
    let endpoint = fields.url("endpoint")?;
    let expires_at = fields.optional("expirationTime").map(|time| parse_time(&time)).transpose()?;
    let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
    Ok(Profile { endpoint, expires_at, credentials: credentials(fields, folder)?, file: file.map(Path::to_owned) })
}

fn credentials(fields: ProfileFields, folder: &Path) -> Result<Credentials, String> {
    Ok(match fields.optional("type").map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("bearer_token") => Credentials::Bearer(fields.required("bearerToken")?.trim().into()),
        Some("basic") => {
            Credentials::Basic { username: fields.required("username")?, password: fields.required("password")?.into() }
        }
        Some("oauth_client_credentials") => Credentials::OAuth {
            token_endpoint: fields.url("tokenEndpoint")?,
            grant: OAuthGrant::ClientSecret {
                client_id: fields.required("clientId")?,
                secret: fields.required("clientSecret")?.into(),
                scope: fields.optional("scope"),
            },
        },
        Some("oauth_jwt_bearer_private_key_jwt") => {
            let auth = fields.object("auth")?;
            let key = auth.object("privateKey").or_else(|_| fields.object("privateKey"))?;
            Credentials::OAuth {
                token_endpoint: auth.url("tokenEndpoint")?,
                grant: OAuthGrant::Jwt(Box::new(JwtGrant {
                    client_id: auth.required("clientId")?,
                    issuer: auth.required("issuer")?,
                    audience: auth.required("audience")?,
                    scope: auth.optional("scope"),
                    key_file: folder.join(key.required("privateKeyFile")?),
                    key_id: key.required("keyId")?,
                    algorithm: key.optional("algorithm").map_or("RS256".into(), |name| name.to_uppercase()),
                })),
            }
        }
        Some(_) => {
            return Err("`type` must be bearer_token, basic, oauth_client_credentials or \
                        oauth_jwt_bearer_private_key_jwt"
                .into());
        }
    })
}

fn parse_time(text: &str) -> Result<DateTime<Utc>, String> {
    text.parse()
        .or_else(|_| text.parse::<NaiveDateTime>().map(|time| time.and_utc()))
        .map_err(|_| "`expirationTime` must be a time such as 2030-01-31T00:00:00Z".into())
}

/// A JSON object of the profile. Its keys match in any letter case.
#[derive(Clone, Copy)]
struct ProfileFields<'a>(&'a Value);

impl ProfileFields<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    fn object(&self, name: &str) -> Result<ProfileFields<'_>, String> {
        self.get(name).map(ProfileFields).ok_or_else(|| format!("it has no `{name}`"))
    }

    fn optional(&self, name: &str) -> Option<String> {
        match self.get(name)? {
            Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn required(&self, name: &str) -> Result<String, String> {
        self.optional(name).ok_or_else(|| format!("it has no `{name}`"))
    }

    fn url(&self, name: &str) -> Result<Url, String> {
        Url::parse(&self.required(name)?)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none())
            .ok_or_else(|| format!("`{name}` must be an http or https URL with no password in it"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = r#"{"shareCredentialsVersion":1,"endpoint":"https://h/x","bearerToken":"s3cret",
        "expirationTime":"2030-01-01T00:00:00.0Z"}"#;

    #[test]
    fn a_profile_reads_the_same_however_it_was_saved() {
        let clean = Profile::from_json(CLEAN).unwrap();
        assert_eq!(clean.expires_at().unwrap().timestamp(), 1_893_456_000);
        let untidy = format!("\u{feff}{CLEAN}").replace(":1,", ":\"1\",\r\n").replace("bearerT", "BearerT");
        assert_eq!(Profile::from_json_or_file(&untidy, Path::new("")).unwrap(), clean);
        let wide: Vec<u8> = untidy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Profile::from_json(&decode(&wide).unwrap()).unwrap(), clean);
        assert!(!format!("{clean:?}").contains("s3cret"));
    }

    #[test]
    fn a_token_in_place_of_a_path_is_not_shown() {
        let message = |text| Profile::from_json_or_file(text, Path::new("")).unwrap_err().to_string();
        for token in ["dapi-s3cret/token", "header.claims.s3cret"] {
            assert!(!message(token).contains("s3cret"), "{}", message(token));
        }
        assert!(message("missing.share").contains("missing.share"));
    }

    #[test]
    fn a_malformed_profile_names_the_fault_and_not_the_secret() {
        for (text, fault) in [
            (CLEAN.replace('}', ""), "not JSON"),
            (CLEAN.replace("\"s3cret\"", "s3cret"), "line 1, the value of `bearerToken` needs quotes"),
            (CLEAN.replace("\"s3cret\"", "“s3cret”"), "`bearerToken` needs quotes"),
            (CLEAN.replace("\"2030", "2030"), "line 2, the value of `expirationTime` needs quotes"),
            (CLEAN.replace(":1,", ":3,"), "upgrade"),
            (CLEAN.replace(":1,", ":\"s3cret\","), "`shareCredentialsVersion`"),
            (CLEAN.replace("bearerToken", "token"), "no `bearerToken`"),
            (CLEAN.replace("bearerToken", "type"), "`type` must be"),
            (CLEAN.replace("https://h/x", "s3cret"), "`endpoint`"),
            (CLEAN.replace("2030", "s3cret"), "`expirationTime`"),
            (format!("{CLEAN}{}", " ".repeat(1 << 20)), "larger than"),
        ] {
            let message = Profile::from_json(&text).unwrap_err().to_string();
            assert!(message.contains(fault) && !message.contains("s3cret"), "{message}");
        }
    }
}
