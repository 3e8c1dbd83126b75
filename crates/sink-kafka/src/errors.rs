//! Says what each of Kafka's errors means for the stream.

use deltatap_core::Error;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub(crate) const ACL_REMEDY: &str = "allow this user Read, Write and DescribeConfigs on the topic and the progress \
    topic (and Create, or create them), and Write on transactional ids that start with `deltatap-`";

pub(crate) fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

/// The error "cannot `action`", with the kind and the remedy that fit `cause`.
pub(crate) fn cannot(action: &str, cause: KafkaError) -> Error {
    let message = format!("cannot {action}");
    let error = match code_of(&cause) {
        Some(
            Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::SaslAuthenticationFailed,
        ) => Error::unauthorized(message).help(ACL_REMEDY),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => Error::data(message).help(
            "raise the topic's `max.message.bytes`, or set `message.max.bytes` in `properties` below it so that the \
             row is named",
        ),
        Some(Code::InvalidTransactionTimeout) => Error::config(message)
            .help("lower `transaction.timeout.ms` in `properties` to the brokers' `transaction.max.timeout.ms`"),
        Some(Code::InvalidRecord | Code::InvalidTimestamp) => {
            Error::data(message).help("the broker's log says why; a compacted topic needs a key in every message")
        }
        Some(Code::PolicyViolation | Code::InvalidReplicationFactor | Code::InvalidConfig | Code::InvalidTopic) => {
            Error::config(message).help("create the topic yourself, with settings that the cluster allows")
        }
        Some(Code::UnsupportedFeature | Code::UnsupportedVersion | Code::UnsupportedForMessageFormat) => {
            Error::failed(message).help("use a cluster that has transactions, such as Kafka 2.8 or newer")
        }
        Some(Code::UnsupportedCompressionType) => Error::config(message).help("set another `compression.type`"),
        Some(Code::OperationTimedOut | Code::BrokerTransportFailure | Code::AllBrokersDown) => {
            Error::transient(message).help("check that the brokers are up, and can be reached from here")
        }
        // This includes a fenced producer, which means either a newer process or a transaction that timed out. The
        // runtime opens the sink again, and the stored epoch then shows which.
        _ => Error::transient(message),
    };
    error.caused_by(cause)
}
