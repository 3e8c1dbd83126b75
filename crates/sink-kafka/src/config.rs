//! The sink's options, and the librdkafka settings that follow from them.

use std::{collections::BTreeMap, path::Path, time::Duration};

use deltatap_core::{Context, Error, Result, Secret, shown_key};
use pem::Pem;
use rdkafka::{ClientConfig, config::RDKafkaLogLevel, error::KafkaError, types::RDKafkaConfRes};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::partitioner::Partitioner;

/// Sends rows to a Kafka topic, exactly once for consumers that set `isolation.level=read_committed`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// One or more brokers to connect to first, as `host:port`.
    brokers: Vec<String>,
    /// The topic. If it is missing, it is created with the cluster's defaults.
    topic: String,
    /// The columns that make up each message's key, which picks its partition. The default is the sink's `key`. If
    /// neither is set, all messages go to one partition.
    #[serde(default)]
    message_key: Vec<String>,
    /// How a message is written. The default is `json`.
    #[serde(default)]
    format: MessageFormat,
    /// librdkafka's properties, such as `security.protocol` and `sasl.password`.
    #[serde(default)]
    properties: BTreeMap<String, Secret>,
    /// The compacted topic that holds positions. Streams may share it.
    #[serde(default = "default_progress_topic")]
    progress_topic: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MessageFormat {
    /// One flat JSON object for each row.
    #[default]
    Json,
    /// Debezium's envelope, with `before`, `after` and `op`. It needs `mode: changes` and a `key`.
    Debezium,
}

fn default_progress_topic() -> String {
    "deltatap-progress".into()
}

/// What every client has, unless `properties` says otherwise.
const DEFAULTS: [(&str, &str); 12] = [
    ("client.id", "deltatap"),
    // Java's hash. Unlike `murmur2_random`, it keeps messages without a key on one partition, and so in order.
    ("partitioner", "murmur2"),
    ("compression.codec", "lz4"),
    // This delays no commit, because a commit sends what is queued at once.
    ("queue.buffering.max.ms", "50"),
    ("queue.buffering.max.kbytes", "16384"),
    // A partition has one request under way at a time, so requests must be large. A longer queue than this no longer
    // fits in the processor's cache.
    ("queue.buffering.max.messages", "20000"),
    ("batch.num.messages", "4000"),
    ("socket.keepalive.enable", "true"),
    ("retry.backoff.ms", "20"),
    // A new client waits half of this between its first connections.
    ("reconnect.backoff.ms", "20"),
    ("enable.metrics.push", "false"),
    ("ssl.ca.location", "probe"),
];

/// Other names for properties that are set here. Given both names, librdkafka might obey either, so only the second
/// is used.
const ALIASES: [(&str, &str); 4] = [
    ("compression.type", "compression.codec"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("request.required.acks", "acks"),
    ("metadata.broker.list", "bootstrap.servers"),
];

/// What every client has, whatever `properties` says.
const FIXED: [(&str, &str); 4] = [
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("allow.auto.create.topics", "false"),
    ("delivery.report.only.error", "false"),
];

/// What every consumer has, whatever `properties` says.
const READER: [(&str, &str); 9] = [
    // librdkafka wants a name, but the group is never joined.
    ("group.id", "deltatap"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    ("fetch.wait.max.ms", "5"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "50"),
    ("fetch.max.bytes", "2000000"),
    ("queued.max.messages.kbytes", "8192"),
];

/// Properties that users may not set. `client.rack` would let a replica that lags answer a read of the progress.
const RESERVED: [&str; 4] = ["bootstrap.servers", "transactional.id", "isolation.level", "client.rack"];

/// Room for the header of a batch. The broker's size limit is for the whole batch, even if that has only one message.
const BATCH_OVERHEAD: usize = 128;

/// Sinks with equal keys can share clients. It holds passwords, so it must never be shown.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ClientsKey {
    properties: BTreeMap<String, String>,
    progress_topic: String,
}

/// A [`KafkaConfig`] that has been validated.
pub(crate) struct KafkaSettings {
    pub(crate) brokers: String,
    pub(crate) topic: String,
    pub(crate) progress_topic: String,
    pub(crate) message_key: Vec<String>,
    pub(crate) format: MessageFormat,
    pub(crate) partitioner: Partitioner,
    pub(crate) transaction_timeout: Duration,
    /// Values that no log line or error may show.
    pub(crate) secrets: Vec<Secret>,
    queue_bytes: usize,
    client: ClientConfig,
}

impl KafkaConfig {
    pub(crate) fn validate(self, context: &Context) -> Result<KafkaSettings> {
        let brokers = broker_list(&self.brokers).map_err(|error| error.at("brokers"))?;
        check_topic_name(&self.topic).map_err(|error| error.at("topic"))?;
        check_topic_name(&self.progress_topic).map_err(|error| error.at("progress_topic"))?;
        if self.topic == self.progress_topic {
            return Err(Error::config("`topic` is also the progress topic").help("choose another").at("topic"));
        }
        let mut client = ClientConfig::new();
        client.extend(DEFAULTS.iter().chain(&FIXED).map(|&(name, value)| (name.into(), value.into())));
        client.set("bootstrap.servers", &brokers).set_log_level(RDKafkaLogLevel::Debug);
        let mut secrets = Vec::new();
        for (typed, value) in self.properties {
            let name = typed.trim().to_lowercase();
            set_property(&mut client, &name, value.expose(), context)
                .map_err(|error| error.at(typed).at("properties"))?;
            if ["password", "secret", "key.pem", "config"].iter().any(|end| name.ends_with(end)) {
                secrets.extend((!value.expose().is_empty()).then_some(value));
            }
        }
        if let Some(ca_file) = &context.ca_file {
            trust_also(&mut client, ca_file);
        }
        let native = client.create_native_config().expect("each property was tried");
        let number = |name| native.get(name).ok().and_then(|text| text.parse::<usize>().ok()).expect("it is a number");
        Ok(KafkaSettings {
            brokers,
            topic: self.topic,
            progress_topic: self.progress_topic,
            message_key: self.message_key,
            format: self.format,
            partitioner: Partitioner::named(client.get("partitioner").expect("it has a default")),
            transaction_timeout: Duration::from_millis(number("transaction.timeout.ms") as u64),
            secrets,
            queue_bytes: number("queue.buffering.max.kbytes") << 10,
            client,
        })
    }
}

impl KafkaSettings {
    pub(crate) fn clients_key(&self) -> ClientsKey {
        let properties = self.client.config_map().into_iter().map(|(name, value)| (name.into(), value.into()));
        ClientsKey { properties: properties.collect(), progress_topic: self.progress_topic.clone() }
    }

    pub(crate) fn admin(&self) -> ClientConfig {
        let mut config = self.client.clone();
        config.set("enable.idempotence", "false");
        config
    }

    pub(crate) fn reader(&self, isolation: &str) -> ClientConfig {
        let mut config = self.client.clone();
        config.extend(READER.map(|(name, value)| (name.into(), value.into())));
        config.set("isolation.level", isolation).remove("message.max.bytes");
        config
    }

    /// `topic_limit` is the topic's `max.message.bytes`. With it the client refuses an oversized message at once, so
    /// that the error can name the row.
    pub(crate) fn producer(
        &self,
        transactional_id: &str,
        topic_limit: Option<usize>,
        timeout: Duration,
    ) -> ClientConfig {
        let chosen = self.client.get("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        let limit = chosen.or(topic_limit.map(|bytes| bytes.saturating_sub(BATCH_OVERHEAD))).unwrap_or(1_000_000);
        // A message larger than the queue would wait for room for ever.
        let limit = limit.min(self.queue_bytes).clamp(1000, 1_000_000_000);
        let mut config = self.client.clone();
        config.set("transactional.id", transactional_id).set("message.max.bytes", limit.to_string());
        config.set("transaction.timeout.ms", timeout.as_millis().to_string());
        config
    }
}

fn set_property(client: &mut ClientConfig, name: &str, value: &str, context: &Context) -> Result<()> {
    // librdkafka also knows the properties of topics under this prefix.
    let bare = name.strip_prefix("topic.").filter(|rest| !rest.starts_with("metadata.") && *rest != "blacklist");
    let name = bare.unwrap_or(name);
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual);
    match FIXED.iter().chain(&READER).find(|(fixed, _)| *fixed == name) {
        Some((_, ours)) if ours.eq_ignore_ascii_case(value) || (name, value) == ("acks", "-1") => return Ok(()),
        None if !RESERVED.contains(&name) => {}
        _ => {
            return Err(Error::config(format!("`{name}` cannot be changed, because exactly once depends on it"))
                .help("remove it; the brokers go in `brokers`"));
        }
    }
    let is_path = name.starts_with("ssl.") && name.ends_with(".location") && value != "probe";
    let value = if is_path { context.path(value).to_string_lossy().into_owned() } else { value.into() };
    // librdkafka's own message would show the value.
    let problem = match ClientConfig::new().set(name, &value).create_native_config() {
        Ok(_) => {
            client.set(name, value);
            return Ok(());
        }
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => "has no such property",
        Err(_) => "does not accept this value",
    };
    Err(Error::config(format!("`{}`: librdkafka {problem}", shown_key(name))).help(
        "see librdkafka's CONFIGURATION.md, which differs from Java's: a login is `security.protocol`, \
         `sasl.mechanism`, `sasl.username` and `sasl.password`",
    ))
}

/// Trusts `ca_file` as well as the system's authorities, unless `properties` names its own.
///
/// Once librdkafka is given a file, it no longer looks for the system's authorities. So they are handed over as text.
fn trust_also(client: &mut ClientConfig, ca_file: &Path) {
    if client.get("ssl.ca.location") != Some("probe") || client.get("ssl.ca.pem").is_some() {
        return;
    }
    client.set("ssl.ca.location", ca_file.to_string_lossy());
    let system: Vec<_> =
        deltatap_net::system_certificates().iter().map(|der| Pem::new("CERTIFICATE", &**der)).collect();
    if !system.is_empty() {
        client.set("ssl.ca.pem", pem::encode_many(&system));
    }
}

fn broker_list(typed: &[String]) -> Result<String> {
    let brokers: Vec<_> = typed.iter().flat_map(|list| list.split([',', ' '])).filter(|one| !one.is_empty()).collect();
    if brokers.is_empty() || brokers.iter().any(|broker| broker.contains(['@', '\0'])) {
        return Err(Error::config("expected brokers as `host:port`").help("a login goes in `properties`"));
    }
    if brokers.iter().any(|broker| broker.starts_with("http://") || broker.starts_with("https://")) {
        return Err(Error::config("a broker does not speak HTTP").help("give its `host:port` alone"));
    }
    Ok(brokers.join(","))
}

fn check_topic_name(name: &str) -> Result<()> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if matches!(name, "" | "." | "..") || name.len() > 249 || !name.chars().all(is_legal) {
        return Err(Error::config(format!("{name:?} cannot name a Kafka topic"))
            .help("use up to 249 ASCII letters, digits, `.`, `_` and `-`"));
    }
    Ok(())
}
