//! Reads the shares file of `deltatap serve`, and makes every check that needs no network.

use std::{
    net::SocketAddr,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use deltatap_core::{Context, Error, Interval, Result, nearest, same_name};
use deltatap_server::{AuditLog, Grant, Recipient, Settings, SharedTable, Tls, endpoint_of};
use deltatap_sharing::TableName;
use deltatap_storage::Location;
use indexmap::IndexMap;
use url::Url;

use super::sections::{RecipientSection, ServerTlsSection, SharedTableSection, Shares, SharesSection};
use crate::{config::Document, listen::Address};

const DEFAULT_PORT: &str = "8080";
/// Object stores count a signed URL's lifetime in whole seconds, and allow a week at most.
const URL_LIFETIMES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(7 * 24);
const LONGEST_NAME: usize = 255;

pub(super) struct SharesFile {
    document: Document,
    pub(super) tables: Vec<SharedTable>,
    /// Their `tokens` are empty, because tokens are kept in another file.
    pub(super) recipients: Vec<Recipient>,
    pub(super) listen: SocketAddr,
    public_url: Option<Url>,
    certificate_and_key: Option<(PathBuf, PathBuf)>,
    audit_log: Option<PathBuf>,
    url_lifetime: Option<Interval>,
    client_timeout: Option<Interval>,
}

impl SharesFile {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path, "give a YAML file of shares and recipients")?;
        let locate = |error| document.locate(error);
        let under = |key: &'static str| move |error: Error| locate(error.at(key));
        let file: SharesSection = document.options()?.parse().map_err(locate)?;

        let mut context = document.context();
        context.ca_file = file.tls.ca_file.as_ref().map(|path| context.path(path));
        let tables = tables(file.shares, &context).map_err(under("shares"))?;
        Ok(Self {
            recipients: recipients(file.recipients, &tables).map_err(under("recipients"))?,
            listen: address(file.listen.as_deref().unwrap_or(DEFAULT_PORT)).map_err(under("listen"))?,
            public_url: file.public_url.as_deref().map(public_url).transpose().map_err(under("public_url"))?,
            certificate_and_key: certificate_and_key(file.tls, &context).map_err(under("tls"))?,
            audit_log: file.audit_log.map(|path| context.path(path)),
            url_lifetime: file.url_lifetime.map(url_lifetime).transpose().map_err(under("url_lifetime"))?,
            client_timeout: file.client_timeout,
            tables,
            document,
        })
    }

    pub(super) fn recipient(&self, name: &str) -> Option<&Recipient> {
        self.recipients.iter().find(|recipient| same_name(&recipient.name, name))
    }

    pub(super) fn is_https(&self) -> bool {
        self.public_url.as_ref().map_or(self.certificate_and_key.is_some(), |url| url.scheme() == "https")
    }

    /// The URL that goes into a recipient's profile.
    pub(super) fn endpoint(&self) -> Result<String> {
        let scheme = if self.is_https() { "https" } else { "http" };
        match &self.public_url {
            Some(url) => Ok(endpoint_of(url.as_str())),
            None if self.listen.ip().is_unspecified() || self.listen.port() == 0 => {
                let error = Error::config("this does not tell where recipients reach the server");
                Err(self.document.locate(error.help("add `public_url: https://share.example.com`").at("listen")))
            }
            None => Ok(endpoint_of(&format!("{scheme}://{}", self.listen))),
        }
    }

    pub(super) fn tls(&self) -> Result<Option<Tls>> {
        let tls = self.certificate_and_key.as_ref().map(|(certificate, key)| Tls::from_pem_files(certificate, key));
        tls.transpose().map_err(|error| self.document.locate(error.at("tls")))
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let audit_log = self.audit_log.clone().map_or(Ok(AuditLog::stdout()), AuditLog::file);
        let default = Settings::default();
        Ok(Settings {
            public_url: self.public_url.clone().map(String::from),
            tls: self.tls()?,
            audit_log: Some(audit_log.map_err(|error| self.document.locate(error.at("audit_log")))?),
            url_lifetime: self.url_lifetime.map_or(default.url_lifetime, |lifetime| lifetime.0),
            client_timeout: self.client_timeout.map_or(default.client_timeout, |timeout| timeout.0),
        })
    }
}

fn tables(shares: Shares, context: &Context) -> Result<Vec<SharedTable>> {
    let mut shared = Vec::new();
    check_names(&shares)?;
    for (share, schemas) in shares {
        check_names(&schemas).map_err(|error| error.at(&share))?;
        for (schema, tables) in schemas {
            let within = |error: Error| error.at(&schema).at(&share);
            check_names(&tables).map_err(within)?;
            for (table, SharedTableSection { location, storage, history, relay }) in tables {
                let location =
                    Location::open(&location, &storage, context).map_err(|error| within(error.at(&table)))?;
                shared.push(SharedTable { name: TableName::new(&share, &schema, table), location, history, relay });
            }
        }
    }
    if shared.is_empty() {
        return Err(Error::config("there is no table").help("add one, as `SHARE: {SCHEMA: {TABLE: {location: PATH}}}`"));
    }
    Ok(shared)
}

/// Refuses names that are malformed or repeated. The protocol allows a dot in a share's name, but it is refused too:
/// Spark cannot address such a share, and a grant would be ambiguous.
fn check_names<T>(named: &IndexMap<String, T>) -> Result<()> {
    let is_forbidden = |ch: char| "./#*".contains(ch) || ch.is_whitespace() || ch.is_control();
    let mut taken = std::collections::HashSet::new();
    for name in named.keys() {
        if name.is_empty() || name.chars().count() > LONGEST_NAME || name.contains(is_forbidden) {
            let rule = format!("a name has up to {LONGEST_NAME} characters, and no space, `.`, `/`, `#` or `*`");
            return Err(Error::config(rule).help("use letters, digits, `-` and `_`").at(name));
        }
        if !taken.insert(name.to_lowercase()) {
            return Err(Error::config("this name is taken").help("names are the same in any letter case").at(name));
        }
    }
    Ok(())
}

fn recipients(sections: IndexMap<String, RecipientSection>, tables: &[SharedTable]) -> Result<Vec<Recipient>> {
    if sections.is_empty() {
        return Err(Error::config("there is no recipient, and the server is never open to all")
            .help("add one, as `recipients: {NAME: {grants: [SHARE]}}`, then run `deltatap token issue`"));
    }
    check_names(&sections)?;
    let recipient = |(name, section): (String, RecipientSection)| {
        let grants = section.grants.iter().map(|text| grant(text, tables)).collect::<Result<_>>();
        Ok(Recipient { grants: grants.map_err(|error| error.at("grants").at(&name))?, name, tokens: Vec::new() })
    };
    sections.into_iter().map(recipient).collect()
}

fn grant(text: &str, tables: &[SharedTable]) -> Result<Grant> {
    let text = text.trim().trim_end_matches(".*");
    let grant = Grant::new(text.split('.'));
    if tables.iter().any(|table| grant.covers(&table.name)) {
        return Ok(grant);
    }
    let names = |TableName { share, schema, table }: &TableName| {
        [share.clone(), format!("{share}.{schema}"), format!("{share}.{schema}.{table}")]
    };
    let names: Vec<_> = tables.iter().flat_map(|table| names(&table.name)).collect();
    let remedy = match nearest(text, names.iter().map(String::as_str)) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "write `share`, `share.schema` or `share.schema.table`, with the names under `shares`".into(),
    };
    Err(Error::config(format!("`{text}` is no share, schema or table")).help(remedy))
}

fn address(text: &str) -> Result<SocketAddr> {
    let refusal = |expected| Error::config(expected).help("a port alone means loopback, and host names are not taken");
    text.parse().map(|Address(address)| address).map_err(refusal)
}

fn public_url(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        matches!(url.scheme(), "http" | "https") && !has_credentials && url.query().or(url.fragment()).is_none()
    };
    Url::parse(text.trim()).ok().filter(is_plain).ok_or_else(|| {
        Error::config("expected an http or https URL with no password or query")
            .help("write it as `https://share.example.com`")
    })
}

fn url_lifetime(lifetime: Interval) -> Result<Interval> {
    let refusal = || Error::config("a URL can last from 1 second to 7 days").help("the default, `1h`, suits Spark");
    URL_LIFETIMES.contains(&lifetime.0).then_some(lifetime).ok_or_else(refusal)
}

fn certificate_and_key(tls: ServerTlsSection, context: &Context) -> Result<Option<(PathBuf, PathBuf)>> {
    match (tls.certificate, tls.key) {
        (Some(certificate), Some(key)) => Ok(Some((context.path(certificate), context.path(key)))),
        (None, None) => Ok(None),
        _ => Err(Error::config("HTTPS takes both `certificate` and `key`").help("give the path of each PEM file")),
    }
}
