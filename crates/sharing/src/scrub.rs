//! Removes secrets from text that a server sent, before the text goes into an error.

use base64::{Engine, prelude::BASE64_STANDARD};
use deltatap_secret::{REDACTED, Secret};

const LONGEST_MESSAGE: usize = 1000;

/// Turns a server's text into one short line for a log. It redacts `secrets`, basic logins and the query of any URL.
pub(crate) fn scrub(text: &str, secrets: &[Secret]) -> String {
    let secrets = secrets.iter().map(Secret::expose).filter(|secret| !secret.is_empty());
    let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED));
    let logins = text.split("Basic ").skip(1).filter_map(encoded_login);
    let text =
        logins.take(LONGEST_MESSAGE / REDACTED.len()).fold(text.clone(), |text, login| text.replace(login, REDACTED));
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let words = words.map(|word| match word.split_once('?') {
        Some((address, query)) if query.contains('=') => format!("{address}?{REDACTED}"),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ").chars().take(LONGEST_MESSAGE).collect()
}

/// The `user:password` in Base64 that `text` starts with, if any. A proxy's login has to be recognised by its form,
/// because only the HTTP client knows it.
fn encoded_login(text: &str) -> Option<&str> {
    let encoded = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c)).next()?;
    BASE64_STANDARD.decode(encoded).ok()?.contains(&b':').then_some(encoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_signatures_and_control_characters_are_scrubbed() {
        let text = "bad token t0ken for\r\n\x1bhttps://bucket/a.parquet?X-Amz-Signature=abc. Why?";
        assert_eq!(
            scrub(text, &["t0ken".into(), "".into()]),
            "bad token [redacted] for https://bucket/a.parquet?[redacted] Why?"
        );
        assert_eq!(scrub("Basic auth failed: \"Basic bWU6cHc=\"", &[]), "Basic auth failed: \"Basic [redacted]\"");
    }
}
