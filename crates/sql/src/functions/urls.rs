//! `parse_url`, which takes a URL apart as Java's `URI` does.
//!
//! Libraries for URLs follow browsers, which repair and respell what they read. Java refuses a space, and gives each
//! part just as it was written.

use deltatap_core::{Error, Result};

use super::Call;
use crate::{expr::Expr, outcome::Otherwise, rows::function};

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

pub(super) fn parse_url(call: &Call<'_>) -> Result<Expr> {
    (0..call.len()).try_for_each(|index| call.expect_text(index).map(drop))?;
    let key = if call.len() == 3 { Some(call.fixed_text(2)?) } else { None };
    // Spark takes the key for a regular expression.
    if key.iter().flatten().any(|key| key.contains(|letter| r"\.[]{}()*+?^$|".contains(letter))) {
        return Err(Error::config("the key may not have characters that are special in a regular expression")
            .help("use `regexp_extract` on the query"));
    }
    function!(call, |url: Text, part: Text| -> Text {
        let Some(key) = &key else { return Url::parse(url).or_fail(INVALID)?.part(part).or_null() };
        let key = key.as_ref().filter(|_| part == "QUERY").or_null()?;
        let mut pairs = Url::parse(url).or_fail(INVALID)?.query.or_null()?.split('&');
        pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')).or_null()?.to_owned()
    })
}

const INVALID: &str = "text is not a valid URL";

/// Whether `text` has only letters, marks, escapes and the `reserved` characters.
fn is_made_of(text: &str, reserved: &str) -> bool {
    let is_allowed = |letter: char| match letter.is_ascii() {
        true => letter.is_ascii_alphanumeric() || "_-!.~'()*%".contains(letter) || reserved.contains(letter),
        false => !letter.is_control() && !letter.is_whitespace(),
    };
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    text.chars().all(is_allowed) && text.split('%').skip(1).all(is_escape)
}

/// What comes before the first `separator`, and what comes after it if there is one.
fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        const ANY_RESERVED: &str = ";/?:@&=+$,[]";
        let (mut rest, fragment) = split(text, '#');
        let mut url = Self { fragment, ..Self::default() };
        is_made_of(fragment.unwrap_or_default(), ANY_RESERVED).then_some(())?;
        if let Some((scheme, after)) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
                && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
            url.scheme = Some(is_scheme.then_some(scheme)?);
            if !after.starts_with('/') {
                // As in `mailto:name@example.com`, there are no further parts.
                return (!after.is_empty() && is_made_of(after, ANY_RESERVED)).then_some(url);
            }
            rest = after;
        }
        (rest, url.query) = split(rest, '?');
        if let Some(after_slashes) = rest.strip_prefix("//") {
            let (authority, path) = after_slashes.split_at(after_slashes.find('/').unwrap_or(after_slashes.len()));
            (!text.ends_with("//") || !after_slashes.is_empty() || url.query.is_some() || fragment.is_some())
                .then_some(())?;
            url.authority = Some(authority).filter(|authority| !authority.is_empty());
            (is_made_of(authority, "$,;:@&=+") || url.server().is_some()).then_some(())?;
            rest = path;
        }
        url.path = Some(rest);
        (is_made_of(rest, ":@&=+$,;/") && is_made_of(url.query.unwrap_or_default(), ANY_RESERVED)).then_some(url)
    }

    /// The user and the host. `None` if the authority is not that of a server, as when its host has an underscore.
    fn server(&self) -> Option<(Option<&'a str>, &'a str)> {
        let authority = self.authority?;
        let (user, address) = authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        let host_length = if address.starts_with('[') { address.find(']')? + 1 } else { split(address, ':').0.len() };
        let (host, port) = address.split_at(host_length);
        let is_number = |digits: &str| digits.bytes().all(|it| it.is_ascii_digit()) && digits.parse::<i32>().is_ok();
        let is_port = ["", ":"].contains(&port) || port.strip_prefix(':').is_some_and(is_number);
        (is_port && is_host(host) && is_made_of(user.unwrap_or_default(), ";:&=+$,")).then_some((user, host))
    }

    fn part(&self, name: &str) -> Option<String> {
        let part = match name {
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.server()?.0,
            "HOST" => Some(self.server()?.1),
            "PATH" => self.path,
            "QUERY" => self.query,
            "REF" => self.fragment,
            "FILE" if let Some(query) = self.query => return Some(format!("{}?{query}", self.path?)),
            "FILE" => self.path,
            _ => None,
        };
        part.map(str::to_owned)
    }
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[') {
        return address.trim_end_matches(']').parse::<std::net::Ipv6Addr>().is_ok();
    }
    let labels: Vec<_> = host.strip_suffix('.').unwrap_or(host).split('.').collect();
    let is_label = |label: &&str| {
        let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    let is_address =
        host.split('.').count() == 4 && host.split('.').all(|number| is_label(&number) && number.parse::<u8>().is_ok());
    let ends_as_name =
        labels.len() == 1 || labels[labels.len() - 1].starts_with(|first: char| first.is_ascii_alphabetic());
    is_address || labels.iter().all(is_label) && ends_as_name
}
