//! What every librdkafka client here needs: a place for its logs and errors, and a first contact with a broker.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use deltatap_core::{Error, ErrorKind, Result};
use rdkafka::{
    ClientConfig, ClientContext,
    client::Client,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext},
};
use tracing::debug;

use crate::{
    config::KafkaSettings,
    errors::{cannot, code_of},
};

/// How long the cluster may take over one request, or go without taking or giving a message.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// How long each try at first contact waits. The waits grow, so that
/// a refusal is seen early and a slow link still gets its answer.
const CONTACT_MILLIS: [u64; 5] = [200, 400, 800, 1600, 3200];

/// Collects what one client reports while it is polled.
pub(crate) struct ClientEvents {
    settings: Arc<KafkaSettings>,
    connection_error: Mutex<Option<Error>>,
    delivery_error: Mutex<Option<KafkaError>>,
    had_report: AtomicBool,
}

pub(crate) fn create<T: FromClientConfigAndContext<ClientEvents>>(
    settings: &Arc<KafkaSettings>,
    config: &ClientConfig,
) -> Result<T> {
    let events = ClientEvents {
        settings: settings.clone(),
        connection_error: Mutex::default(),
        delivery_error: Mutex::default(),
        had_report: false.into(),
    };
    config.create_with_context(events).map_err(|cause| {
        Error::config(redact(settings, &cause.to_string())).help("correct the sink's `properties`").at("properties")
    })
}

/// Asks until there is an answer, or [`PATIENCE`] runs out.
pub(crate) fn wait_for<T>(mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        match ask()? {
            None if began.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(2) + began.elapsed() / 8),
            answer => return Ok(answer),
        }
    }
}

/// Waits until a broker answers, and returns how many brokers the cluster has. `poll` must poll the client, so that its
/// errors reach [`ClientEvents`].
pub(crate) fn contact(client: &Client<ClientEvents>, poll: impl Fn()) -> Result<usize> {
    let ClientEvents { settings, connection_error, .. } = &**client.context();
    let mut failure = unreachable(settings, "no answer");
    for millis in CONTACT_MILLIS {
        match client.fetch_metadata(Some(&settings.progress_topic), Duration::from_millis(millis)) {
            Ok(metadata) => return Ok(metadata.brokers().len()),
            Err(_) => poll(),
        }
        failure = connection_error.lock().unwrap().take().unwrap_or(failure);
        if failure.kind() != ErrorKind::Transient {
            break;
        }
    }
    Err(failure)
}

fn unreachable(settings: &KafkaSettings, reason: &str) -> Error {
    Error::transient(format!("cannot reach Kafka at {}: {reason}", settings.brokers)).help(
        "check `brokers`, that the addresses they advertise can be reached from here, and `security.protocol` in \
         `properties`",
    )
}

fn redact(settings: &KafkaSettings, text: &str) -> String {
    settings.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose(), "[redacted]"))
}

impl ClientEvents {
    /// Whether any message was reported on since the last call.
    pub(crate) fn had_report(&self) -> bool {
        self.had_report.swap(false, Ordering::Relaxed)
    }

    /// Fails if a message was given up on since the last call.
    pub(crate) fn check_deliveries(&self) -> Result<()> {
        self.delivery_error.lock().unwrap().take().map_or(Ok(()), |cause| Err(cannot("deliver a message", cause)))
    }
}

impl ClientContext for ClientEvents {
    /// Whatever stops a stream is also returned as an error, so all of this is logged at the debug level.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // Consumers and producers get the same properties, and each warns about those meant for the other.
        if facility != "CONFWARN" {
            debug!(?level, facility, "librdkafka: {}", redact(&self.settings, message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = redact(&self.settings, reason);
        debug!("librdkafka: {reason}");
        let connection_error = match code_of(&error) {
            Some(Code::AllBrokersDown) => return,
            // A connection that breaks during the login has the same code, with a "Local:" cause.
            Some(Code::Authentication) if !reason.contains("Local:") => {
                Error::unauthorized(format!("Kafka refused the login: {reason}"))
                    .help("check `sasl.mechanism`, `sasl.username` and `sasl.password` in `properties`")
            }
            Some(Code::SSL) if reason.contains("certificate verify failed") => {
                Error::config(format!("the broker's certificate is not trusted: {reason}"))
                    .help("name its authority in `tls.ca_file`, and use a host name that the certificate has")
            }
            _ => unreachable(&self.settings, &reason),
        };
        let mut kept = self.connection_error.lock().unwrap();
        if kept.as_ref().is_none_or(|earlier| earlier.kind() == ErrorKind::Transient) {
            *kept = Some(connection_error);
        }
    }
}

impl ConsumerContext for ClientEvents {}

impl ProducerContext for ClientEvents {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        self.had_report.store(true, Ordering::Relaxed);
        // Messages are purged only after their transaction has failed. Reporting the purge would hide that failure.
        if let Err((error, _)) = outcome
            && !matches!(code_of(error), Some(Code::PurgeQueue | Code::PurgeInflight))
        {
            self.delivery_error.lock().unwrap().get_or_insert_with(|| error.clone());
        }
    }
}
