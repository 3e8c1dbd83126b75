//! Reads connection strings as libpq does.
//!
//! Invariant: an error never quotes the string, because any part of it may be a misplaced password.

use std::{collections::BTreeMap, time::Duration};

use deltatap_core::{Error, Result, nearest};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use crate::names::join;

const SUPPORTED: [&str; 25] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "options",
    "passfile",
    "password",
    "port",
    "service",
    "ssl_min_protocol_version",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslnegotiation",
    "sslrootcert",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];
/// Providers add these for other clients.
const IGNORED: [&str; 6] =
    ["client_encoding", "connection_limit", "fallback_application_name", "pgbouncer", "sslcompression", "supa"];
const DEFAULTS: [(&str, &str); 6] = [
    ("application_name", "deltatap"),
    ("connect_timeout", "10"),
    ("keepalives_count", "3"),
    ("keepalives_idle", "30"),
    ("keepalives_interval", "10"),
    ("tcp_user_timeout", "120000"),
];

#[derive(Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

/// One of the servers that a connection string names.
pub(super) struct Endpoint {
    /// A name, an address, or the folder of a socket.
    pub(super) host: String,
    pub(super) port: String,
    pub(super) config: Config,
}

impl Parameters {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut parameters = Self::default();
        let text = text.trim();
        match text.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            Some((scheme, rest)) if scheme == "postgres" || scheme == "postgresql" => parameters.read_url(rest)?,
            _ => parameters.read_pairs(text)?,
        }
        Ok(parameters)
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let before_path = url.split('/').next().unwrap_or_default();
        let (login, rest) = before_path.rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            return Err(malformed());
        }
        let servers = servers.split(',').map(|server| match server.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port),
            _ => (server, ""),
        });
        let hosts = join(",", servers.clone().map(|(host, _)| host.trim_matches(['[', ']']).into()));
        let ports = join(",", servers.map(|(_, port)| port.into()));
        let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
        for pair in parts.into_iter().map(Some).chain(pairs) {
            let (key, value) = pair.ok_or_else(malformed)?;
            self.set(key, percent_decode_str(value).decode_utf8().map_err(|_| malformed())?.into())?;
        }
        Ok(())
    }

    fn read_pairs(&mut self, mut text: &str) -> Result<()> {
        loop {
            let (key, rest) = text.split_once('=').ok_or_else(malformed)?;
            let rest = rest.trim_start();
            let in_quotes = rest.starts_with('\'');
            let mut chars = rest[usize::from(in_quotes)..].chars();
            let mut value = String::new();
            loop {
                match chars.next() {
                    None if in_quotes => return Err(malformed()),
                    None => break,
                    Some('\'') if in_quotes => break,
                    Some(c) if c.is_whitespace() && !in_quotes => break,
                    Some('\\') => value.extend(chars.next()),
                    Some(c) => value.push(c),
                }
            }
            self.set(key.trim(), value)?;
            text = chars.as_str().trim_start();
            if text.is_empty() {
                return Ok(());
            }
        }
    }

    pub(super) fn set(&mut self, key: &str, value: String) -> Result<()> {
        let key = key.to_lowercase();
        let (key, value) = if key == "ssl" && value == "true" { ("sslmode", "require".into()) } else { (&*key, value) };
        match SUPPORTED.into_iter().find(|supported| *supported == key) {
            Some(supported) if !value.is_empty() => _ = self.0.insert(supported, value),
            Some(_) => {}
            None if IGNORED.contains(&key) || (key == "gssencmode" && value != "require") => {}
            None if key.contains([':', '/', ' ']) => return Err(malformed()),
            None => {
                let guess = nearest(key, SUPPORTED).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
                return Err(Error::config("the connection string has an unknown parameter")
                    .help(format!("{guess}the parameters are: {}", SUPPORTED.join(", "))));
            }
        }
        Ok(())
    }

    /// Takes from `other` whatever is not set here.
    pub(super) fn fall_back_on(&mut self, other: Self) {
        for (key, value) in other.0 {
            self.0.entry(key).or_insert(value);
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// Makes one endpoint for each host. The driver could try several hosts itself, but it would give them all the same
    /// password.
    pub(super) fn into_endpoints(mut self) -> Result<Vec<Endpoint>> {
        self.fall_back_on(Self(DEFAULTS.into_iter().map(|(key, value)| (key, value.into())).collect()));
        self.require_primary()?;
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| {
            let list = self.take(key);
            list.iter().flat_map(|list| list.split(',')).map(String::from).collect::<Vec<_>>()
        });
        let count = hosts.len().max(addresses.len()).max(1);
        let fits = |list: &[String]| list.is_empty() || list.len() == count;
        if !fits(&hosts) || !fits(&addresses) || !(fits(&ports) || ports.len() == 1) {
            return Err(Error::config("`host`, `hostaddr` and `port` are lists of different lengths")
                .help("give one of each for every server"));
        }
        let endpoint = |index: usize| {
            let given = |list: &[String]| list.get(index).or(list.first()).filter(|item| !item.is_empty()).cloned();
            let address = given(&addresses);
            let host = given(&hosts).or(address.clone()).unwrap_or("localhost".into());
            let port = given(&ports).unwrap_or("5432".into());
            let mut alone = Self(self.0.clone());
            alone.0.extend([("host", host.clone()), ("port", port.clone())]);
            alone.0.extend(address.map(|address| ("hostaddr", address)));
            Ok(Endpoint { host, port, config: alone.into_config()? })
        };
        (0..count).map(endpoint).collect()
    }

    /// Turns `target_session_attrs=primary` into `read-write`, because the driver knows only that. Both pick the same
    /// server wherever a sink could work.
    fn require_primary(&mut self) -> Result<()> {
        match self.get("target_session_attrs") {
            Some("primary") => _ = self.0.insert("target_session_attrs", "read-write".into()),
            Some("read-only" | "standby" | "prefer-standby") => {
                return Err(Error::config("`target_session_attrs` asks for a server that takes no writes")
                    .help("set `target_session_attrs=primary`"));
            }
            _ => {}
        }
        Ok(())
    }

    fn into_config(mut self) -> Result<Config> {
        // The driver calls `keepalives_count` by another name, and reads `tcp_user_timeout` in another unit.
        let count = self.take("keepalives_count").unwrap_or_default();
        self.0.insert("keepalives_retries", count);
        let millis = self.take("tcp_user_timeout").unwrap_or_default().parse().map_err(|_| malformed())?;
        let escape = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
        let pairs = join(" ", self.0.iter().map(|(key, value)| format!("{key}='{}'", escape(value))));
        let mut config: Config = pairs.parse().map_err(|cause| malformed().caused_by(cause))?;
        config.tcp_user_timeout(Duration::from_millis(millis));
        Ok(config)
    }
}

fn malformed() -> Error {
    Error::config("this is not a Postgres connection string")
        .help("write `postgres://user:password@host:5432/database`, with `/` in a password as %2F and `%` as %25")
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::{ChannelBinding, Host};

    use super::*;

    fn config(text: &str) -> Result<Config> {
        Ok(Parameters::parse(text)?.into_endpoints()?.remove(0).config)
    }

    #[test]
    fn both_forms_read_the_same() {
        let url = "postgresql://me%40corp:p%2F@s+'s#?@[::1]:6432/my%20db?options=-c%20a%3Db&channel_binding=require";
        let pairs = r"host=::1 port = 6432 user=me@corp password='p/@s+\'s#?' dbname='my db' options=-c\ a=b
                      channel_binding=require";
        let read = config(url).unwrap();
        assert_eq!(read, config(pairs).unwrap());
        assert_eq!(read.get_password(), Some(&b"p/@s+'s#?"[..]));
        assert_eq!((read.get_hosts(), read.get_ports()), (&[Host::Tcp("::1".into())][..], &[6432][..]));
        assert_eq!((read.get_options(), read.get_channel_binding()), (Some("-c a=b"), ChannelBinding::Require));
    }

    #[test]
    fn a_url_may_name_several_hosts_or_a_socket() {
        let endpoints = Parameters::parse("postgres://a:1,b/db").unwrap().into_endpoints().unwrap();
        assert_eq!(Vec::from_iter(endpoints.iter().map(|one| (&*one.host, &*one.port))), [("a", "1"), ("b", "5432")]);
        assert_eq!(config("postgres:///db?host=/run/pg").unwrap().get_hosts(), [Host::Unix("/run/pg".into())]);
    }

    #[test]
    fn a_mistake_never_shows_the_password() {
        for text in [
            "postgres://me:12/hunter2@host/db",
            "postgres://me:hunter2/db",
            "mysql://me:hunter2@host/db?a=b",
            "password=a hunter2=b",
            "password='hunter2",
            "hunter2",
            "",
        ] {
            let error = config(text).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }
}
