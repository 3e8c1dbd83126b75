//! Real Kafka brokers, and a client of them that shares no code with deltatap.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    link::{Link, Quality},
    services::{python, variable},
};

const START_LIMIT: Duration = Duration::from_secs(120);

/// Every script starts with this.
const PRELUDE: &str = r#"
import json, sys, time
from confluent_kafka import *
from confluent_kafka.admin import *
config, args = {"bootstrap.servers": sys.argv[1], "log_level": 0}, sys.argv[2:]
"#;

const READ: &str = r#"
topic, text = args[0], lambda data: None if data is None else data.decode()
def consumer(isolation):
    return Consumer({**config, "group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True,
                     "isolation.level": isolation, "fetch.wait.max.ms": 5, "fetch.queue.backoff.ms": 5})
committed, everything = consumer("read_committed"), consumer("read_uncommitted")
found = committed.list_topics(topic, timeout=60).topics[topic]
assert not found.error or found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART, found.error
partitions, deadline = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in found.partitions], time.time() + 90
for partition in partitions:
    end = everything.get_watermark_offsets(partition, timeout=60)[1]
    while committed.get_watermark_offsets(partition, timeout=60)[1] < end:
        assert time.time() < deadline, "a transaction stays open"
        time.sleep(0.01)
committed.assign(partitions)
unfinished = set(found.partitions)
while unfinished:
    message = committed.poll(60)
    assert message is not None, "the broker went silent"
    if message.error():
        assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
        unfinished.discard(message.partition())
    else:
        print(json.dumps({"partition": message.partition(), "offset": message.offset(), "key": text(message.key()),
                          "value": text(message.value()),
                          "headers": {name: text(value) for name, value in message.headers() or []}}))
"#;

const CREATE: &str = r#"
admin = AdminClient(config)
admin.create_topics([NewTopic(args[0], int(args[1]), 1, config=json.loads(args[2]))])[args[0]].result()
"#;

const DELETE: &str = r#"
admin = AdminClient(config)
admin.delete_topics(args)[args[0]].result()
while args[0] in admin.list_topics(timeout=60).topics:
    time.sleep(0.01)
"#;

const ADD_PARTITIONS: &str = r#"
admin = AdminClient(config)
admin.create_partitions([NewPartitions(args[0], int(args[1]))])[args[0]].result()
while len(admin.list_topics(args[0], timeout=60).topics[args[0]].partitions) < int(args[1]):
    time.sleep(0.01)
"#;

const SEND: &str = r#"
producer = Producer(config)
producer.produce(args[0], args[3], args[2], partition=int(args[1]))
assert producer.flush(60) == 0
"#;

const COUNT: &str = r#"
reader = Consumer({**config, "group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True,
                   "isolation.level": "read_committed", "fetch.wait.max.ms": 5, "fetch.queue.backoff.ms": 5})
topics, counts = reader.list_topics(timeout=60).topics, dict.fromkeys(args, 0)
unfinished = {(topic, number) for topic in args for number in topics[topic].partitions}
reader.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for topic, number in unfinished])
while unfinished:
    message = reader.poll(60)
    assert message is not None, "the broker went silent"
    if message.error():
        assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
        unfinished.discard((message.topic(), message.partition()))
    else:
        counts[message.topic()] += 1
print(json.dumps(list(counts.values())))
"#;

/// A broker's plaintext listener, where everything is allowed. New topics have three partitions.
#[derive(Debug, Clone)]
pub struct Broker {
    pub address: String,
}

/// The shared broker's listener for TLS and SCRAM. Its user may do nothing until an ACL allows it.
pub struct SecureListener {
    pub address: String,
    pub ca_file: PathBuf,
    /// librdkafka's properties for the login.
    pub properties: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<String>,
    /// `None` for a tombstone.
    pub value: Option<String>,
    pub headers: BTreeMap<String, String>,
}

/// The broker that `tests/run` started.
pub fn shared() -> Broker {
    Broker { address: variable("DELTATAP_TEST_KAFKA") }
}

pub fn secure() -> SecureListener {
    let properties = json!({
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "test-user",
        "sasl.password": "test-password",
    });
    SecureListener { address: variable("DELTATAP_TEST_KAFKA_TLS"), ca_file: shared_file("ca.pem"), properties }
}

fn shared_file(name: &str) -> PathBuf {
    PathBuf::from(variable("DELTATAP_TEST_KAFKA_DIR")).join(name)
}

impl Broker {
    /// What a `read_committed` consumer gets, by partition and then in order, once the transactions that are open now
    /// have ended. A missing topic is empty.
    pub async fn read(&self, topic: &str) -> Vec<Message> {
        let lines = self.script(READ, &[topic]).await;
        let mut messages: Vec<Message> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        messages.sort_by_key(|message| (message.partition, message.offset));
        messages
    }

    pub async fn create_topic(&self, topic: &str, partitions: u32, config: Value) {
        self.script(CREATE, &[topic, &partitions.to_string(), &config.to_string()]).await;
    }

    pub async fn delete_topic(&self, topic: &str) {
        self.script(DELETE, &[topic]).await;
    }

    /// Raises a topic's partitions to `total`.
    pub async fn add_partitions(&self, topic: &str, total: u32) {
        self.script(ADD_PARTITIONS, &[topic, &total.to_string()]).await;
    }

    pub async fn send(&self, topic: &str, partition: u32, key: &str, value: &str) {
        self.script(SEND, &[topic, &partition.to_string(), key, value]).await;
    }

    /// How many committed messages each topic has.
    pub async fn count(&self, topics: &[String]) -> Vec<usize> {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        serde_json::from_str(&self.script(COUNT, &topics).await).expect("the script prints a list")
    }

    /// Runs Python with all of `confluent_kafka`, this broker's `config` and `args` in scope, and returns its output.
    pub async fn script(&self, code: &str, args: &[&str]) -> String {
        let mut command = tokio::process::Command::from(python());
        command.arg("-c").arg(format!("{PRELUDE}{code}")).arg(&self.address).args(args);
        let output = command.kill_on_drop(true).output().await.expect("Python starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).expect("the script prints text")
    }
}

impl Message {
    pub fn json(&self) -> Value {
        serde_json::from_str(self.value.as_deref().expect("it is not a tombstone")).expect("the value is JSON")
    }
}

/// A broker of one test's own, which keeps its address and data over restarts and dies when dropped.
pub struct PrivateBroker {
    pub broker: Broker,
    folder: TempDir,
    process: Option<Child>,
    controller: SocketAddr,
    /// The link to the controller, for a broker that is not the controller itself.
    _to_controller: Option<Link>,
}

impl PrivateBroker {
    pub async fn start() -> Self {
        let [address, controller] = free_addresses();
        Self::start_alone(address, address, controller).await
    }

    /// A broker that clients reach only through a link of this quality.
    pub async fn start_behind(quality: Quality) -> (Self, Link) {
        let [address, controller] = free_addresses();
        let link = Link::to(address, quality).await;
        (Self::start_alone(address, link.address, controller).await, link)
    }

    /// Adds a second broker to this one's cluster. It reaches the controller through a link of this quality.
    pub async fn add_broker(&self, quality: Quality) -> Self {
        let [address] = free_addresses();
        let link = Link::to(self.controller, quality).await;
        let properties = format!(
            "process.roles=broker\nlisteners=PLAINTEXT://{address}\ncontroller.quorum.voters=1@{}\n",
            link.address
        );
        let mut second = Self::format(2, address, self.controller, &properties);
        second._to_controller = Some(link);
        second.restart().await;
        second
    }

    async fn start_alone(address: SocketAddr, advertised: SocketAddr, controller: SocketAddr) -> Self {
        let properties = format!(
            "listeners=PLAINTEXT://{address},CONTROLLER://{controller}\n\
             advertised.listeners=PLAINTEXT://{advertised}\ncontroller.quorum.voters=1@{controller}\n"
        );
        let mut private = Self::format(1, advertised, controller, &properties);
        private.restart().await;
        private
    }

    /// Makes a node's folder. Its settings are the shared broker's, overruled by `properties`.
    fn format(node: u32, address: SocketAddr, controller: SocketAddr, properties: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let data = folder.path().join("data");
        fs::create_dir(&data).unwrap();
        for file in fs::read_dir(home().join("empty")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), data.join(file.file_name())).unwrap();
        }
        // In both files the last line for a key wins.
        let identity = fs::read_to_string(data.join("meta.properties")).unwrap();
        let identity = format!("{identity}node.id={node}\ndirectory.id=deltatap-tests-node-{node}A\n");
        fs::write(data.join("meta.properties"), identity).unwrap();
        let shared = fs::read_to_string(shared_file("server.properties")).unwrap();
        let properties = format!("{shared}node.id={node}\nlog.dirs={}\n{properties}", data.display());
        fs::write(folder.path().join("server.properties"), properties).unwrap();
        Self {
            broker: Broker { address: address.to_string() },
            folder,
            process: None,
            controller,
            _to_controller: None,
        }
    }

    /// The running broker's process id.
    pub fn id(&self) -> u32 {
        self.process.as_ref().expect("the broker is running").id()
    }

    /// Kills the broker with no warning, as `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).expect("the broker is our child");
        }
    }

    /// Kills the broker if it is running, starts it, and waits until it serves.
    pub async fn restart(&mut self) {
        self.kill();
        let log = self.folder.path().join("log");
        let began = Instant::now();
        let mut java = Command::new("java");
        java.arg(format!("@{}", shared_file("java-options").display())).arg("-cp").arg(home().join("jars/*"));
        java.arg("kafka.Kafka").arg(self.folder.path().join("server.properties"));
        java.stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let process = self.process.insert(java.spawn().expect("Java is installed"));
        loop {
            let text = fs::read_to_string(&log).unwrap();
            if text.contains("Kafka Server started") {
                return;
            }
            assert!(process.try_wait().unwrap().is_none() && began.elapsed() < START_LIMIT, "no broker: {text}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        self.kill();
    }
}

fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|socket| socket.local_addr().unwrap())
}

fn home() -> PathBuf {
    variable("DELTATAP_TEST_KAFKA_HOME").into()
}
