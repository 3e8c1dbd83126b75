//! Real Kafka brokers, and a client of them that shares no code with deltatap.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::services::{python, variable};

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
}

impl PrivateBroker {
    pub async fn start() -> Self {
        let (folder, sockets) = (TempDir::new().unwrap(), [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
        let [address, controller] = sockets.map(|socket| socket.local_addr().unwrap().to_string());
        let data = folder.path().join("data");
        fs::create_dir(&data).unwrap();
        for file in fs::read_dir(home().join("empty")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), data.join(file.file_name())).unwrap();
        }
        // The last line for a key wins.
        let properties = format!(
            "{}log.dirs={}\nlisteners=PLAINTEXT://{address},CONTROLLER://{controller}\n\
             controller.quorum.voters=1@{controller}\n",
            fs::read_to_string(shared_file("server.properties")).unwrap(),
            data.display(),
        );
        fs::write(folder.path().join("server.properties"), properties).unwrap();
        let mut private = Self { broker: Broker { address }, folder, process: None };
        private.restart().await;
        private
    }

    /// The running broker's process id.
    pub fn id(&self) -> u32 {
        self.process.as_ref().expect("the broker is running").id()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).expect("the broker is our child");
        }
    }

    /// Kills the broker if it is running, starts it, and waits until it serves.
    pub async fn restart(&mut self) {
        self.kill();
        let (log, began) = (self.folder.path().join("log"), Instant::now());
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

fn home() -> PathBuf {
    variable("DELTATAP_TEST_KAFKA_HOME").into()
}
