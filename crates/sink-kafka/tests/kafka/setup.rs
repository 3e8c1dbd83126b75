//! Logins, TLS, permissions, and settings that must be refused.

use deltatap_core::{Context, Epoch, ErrorKind, Layout, Mode, Options, SinkFactory, Write};
use deltatap_sink_kafka::KafkaFactory;
use deltatap_testkit::{conformance::Rig, kafka, tls::Identity};
use serde_json::{Value, json};

use crate::rig::*;

/// The rights that the manual lists, and no more.
const GRANT: &str = r#"
def allow(kind, name, operation):
    return AclBinding(kind, name, ResourcePatternType.PREFIXED, "User:test-user", "*", operation, AclPermissionType.ALLOW)
rights = [allow(ResourceType.TOPIC, args[0], AclOperation[name]) for name in ["READ", "WRITE", "DESCRIBE_CONFIGS", "CREATE"]]
admin = AdminClient(config)
for done in admin.create_acls([*rights, allow(ResourceType.TRANSACTIONAL_ID, "deltatap-", AclOperation.WRITE)]).values():
    done.result()
"#;

const FORBID_WRITES: &str = r#"
rule = AclBinding(ResourceType.TOPIC, args[0], ResourcePatternType.LITERAL, "User:test-user", "*", AclOperation.WRITE,
                  AclPermissionType.DENY)
admin = AdminClient(config)
admin.create_acls([rule])[rule].result()
"#;

fn offline(extra: Value) -> Value {
    let mut options = json!({"brokers": "127.0.0.1:1", "topic": "orders"});
    options.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    options
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn tls_and_scram_work_with_the_documented_rights() {
    let secure = kafka::secure();
    let mut properties = secure.properties.clone();
    properties["ssl.ca.location"] = json!(secure.ca_file);
    let topic = Topic::new(json!({"brokers": secure.address, "properties": properties}));
    let refusal = topic.sink().open(&stream(), Epoch(1)).await.err().unwrap();
    assert!(refusal.kind() == ErrorKind::Unauthorized && refusal.remedy().unwrap().contains("Write"), "{refusal:?}");

    topic.broker.script(GRANT, &[&topic.name]).await;
    for id in [1, 2] {
        topic.deliver(&appending(), Write::Append, one_row(id)).await.unwrap();
    }
    topic.broker.script(FORBID_WRITES, &[&topic.name]).await;
    let refusal = topic.deliver(&appending(), Write::Append, one_row(3)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unauthorized, "{refusal:?}");
    assert_eq!(topic.ids().await, [1, 2]);
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_wrong_password_and_an_unknown_authority_each_get_their_own_error() {
    let secure = kafka::secure();
    let mut properties = secure.properties;
    properties["sasl.password"] = "hunter2".into();
    let options = Topic::new(json!({"brokers": secure.address, "properties": properties})).all_options();
    for (ca_file, kind) in [(Some(secure.ca_file), ErrorKind::Unauthorized), (None, ErrorKind::Config)] {
        let sink = KafkaFactory
            .build(Options::new(options.clone()).unwrap().parse().unwrap(), &Context { ca_file, ..Context::default() });
        let error = sink.unwrap().inspect(&stream()).await.unwrap_err();
        assert!(error.kind() == kind && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

/// `SSL_CERT_FILE` makes the broker's authority the system's. A variable belongs to the whole process, so the test runs
/// itself again in a child process that has it set.
#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_ca_file_adds_to_the_systems_authorities_and_a_property_replaces_both() {
    let secure = kafka::secure();
    if std::env::var_os("SSL_CERT_FILE").is_none_or(|file| file != secure.ca_file) {
        let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
        copy.args(["--ignored", "a_ca_file_adds"]).env("SSL_CERT_FILE", secure.ca_file);
        let output = String::from_utf8(copy.output().unwrap().stdout).unwrap();
        return assert!(output.contains("1 passed"), "{output}");
    }
    let other = Identity::generate().ca_file;
    let mut properties = secure.properties;
    properties["sasl.password"] = "wrong".into();
    let context = Context { ca_file: Some(other.path().into()), ..Context::default() };
    // The login is refused only once the broker is trusted.
    for (location, kind) in [(json!("probe"), ErrorKind::Unauthorized), (json!(other.path()), ErrorKind::Config)] {
        properties["ssl.ca.location"] = location;
        let options = Topic::new(json!({"brokers": secure.address, "properties": properties})).all_options();
        let sink = KafkaFactory.build(Options::new(options).unwrap().parse().unwrap(), &context).unwrap();
        assert_eq!(sink.inspect(&stream()).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn check_creates_nothing_and_refuses_topics_that_forget() {
    let topic = Topic::new(json!({}));
    let mirror = layout(Mode::Mirror, &[0]);
    let steps = [&topic.progress, &topic.name].map(|name| format!("create the compacted topic {name}"));
    for _ in 0..2 {
        assert_eq!(topic.sink().check(&mirror).await.unwrap(), steps);
    }
    let forgetful = || json!({"cleanup.policy": "compact,delete"});
    topic.broker.create_topic(&topic.name, 1, forgetful()).await;
    assert!(topic.sink().check(&mirror).await.unwrap_err().to_string().contains("live rows would expire"));
    assert!(topic.sink().check(&appending()).await.unwrap_err().to_string().contains("needs a key"));
    topic.broker.create_topic(&topic.progress, 1, forgetful()).await;
    let refusal = topic.sink().open(&stream(), Epoch(1)).await.err().unwrap();
    assert!(refusal.kind() == ErrorKind::Config && refusal.to_string().contains(&topic.progress), "{refusal:?}");
}

#[tokio::test]
async fn settings_that_do_not_fit_the_rows_are_refused_before_connecting() {
    let mirror = layout(Mode::Mirror, &[0]);
    for (key, options, layout) in [
        ("order_by", json!({}), Layout { order_by: vec![1], ..mirror.clone() }),
        ("message_key", json!({"message_key": "value"}), mirror.clone()),
        ("message_key", json!({"message_key": "idd"}), appending()),
        ("format", json!({"format": "debezium"}), mirror),
        ("format", json!({"format": "debezium"}), layout(Mode::Changes, &[])),
    ] {
        let error = build(offline(options)).unwrap().check(&layout).await.unwrap_err();
        assert_eq!((error.kind(), error.key_path()), (ErrorKind::Config, &[key.to_owned()][..]));
    }
}

#[test]
fn properties_that_are_wrong_or_unsafe_are_refused_without_their_values() {
    for (name, value) in [
        ("transactional.id", "hunter2"),
        ("Enable.Idempotence", "false"),
        ("topic.request.required.acks", "1"),
        ("isolation.level", "read_uncommitted"),
        ("sasl.pasword", "hunter2"),
        ("security.protocol", "hunter2"),
    ] {
        let error = build(offline(json!({"properties": {name: value}}))).err().unwrap();
        assert_eq!(error.key_path(), ["properties", name]);
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    build(offline(json!({"properties": {"acks": "all", "enable.idempotence": true, "linger.ms": 5}}))).unwrap();
}

#[test]
fn names_that_kafka_would_refuse_are_refused_at_once() {
    for (key, value) in [
        ("topic", "a b"),
        ("topic", "deltatap-progress"),
        ("progress_topic", ""),
        ("brokers", "u:p@h:1"),
        ("brokers", "http://h:1"),
    ] {
        assert_eq!(build(offline(json!({key: value}))).err().unwrap().key_path(), [key]);
    }
}
