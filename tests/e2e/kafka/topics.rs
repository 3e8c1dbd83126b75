//! Topics that their owners delete, enlarge or reconfigure under a stream.

use std::collections::BTreeSet;

use deltatap_synth::{Features, Orders};
use deltatap_testkit::{
    kafka::{self, Broker},
    services::unique_name,
};
use serde_json::{Value, json};

use super::{changes_in_order, live_rows};
use crate::{
    model,
    project::{Output, Project, eventually, merge},
};

const SET_POLICY: &str = r#"
entry = ConfigEntry("cleanup.policy", args[1], incremental_operation=AlterConfigOpType.SET)
topic, admin = ConfigResource(ResourceType.TOPIC, args[0], incremental_configs=[entry]), AdminClient(config)
admin.incremental_alter_configs([topic])[topic].result()
while admin.describe_configs([topic])[topic].result()["cleanup.policy"].value != args[1]:
    time.sleep(0.01)
"#;

struct TopicStream {
    project: Project,
    orders: Orders,
    broker: Broker,
    topic: String,
}

impl TopicStream {
    /// A stream that has delivered 200 rows to a topic of three partitions.
    async fn loaded(settings: Value) -> Self {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 31).await;
        orders.append(200).unwrap();
        let stream = Self { project, orders, broker: kafka::shared(), topic: unique_name() };
        stream.configure("out", settings);
        stream.project.once().await.succeeds();
        stream
    }

    fn progress_topic(&self) -> String {
        format!("{}-progress", self.topic)
    }

    fn configure(&self, name: &str, settings: Value) {
        let mut sink = json!({"type": "kafka", "brokers": self.broker.address, "topic": self.topic});
        sink["progress_topic"] = self.progress_topic().into();
        merge(&mut sink, settings);
        self.project.pipeline(json!({"sinks": {name: sink}}));
    }

    async fn edit_and_deliver(&mut self) {
        self.orders.update(50).and_then(|()| self.orders.delete(30)).and_then(|()| self.orders.append(20)).unwrap();
        self.project.once().await.succeeds();
    }

    async fn reset_and_deliver(&mut self) {
        self.project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
        self.edit_and_deliver().await;
    }

    async fn assert_one_live_record_a_row(&self) {
        assert_eq!(live_rows(&self.broker, &self.topic).await, model::rows(&self.orders));
    }

    async fn used_partitions(&self) -> BTreeSet<i32> {
        self.broker.read(&self.topic).await.iter().map(|message| message.partition).collect()
    }

    /// Removes `placement` from the stream's progress record. Older releases did not store that field.
    async fn forget_placement(&self) {
        let last = self.broker.read(&self.progress_topic()).await.pop().unwrap();
        let mut record = last.json();
        record.as_object_mut().unwrap().remove("placement");
        self.broker.send(&self.progress_topic(), 0, &last.key.unwrap(), &record.to_string()).await;
    }

    /// Starts a run, lets `meddling` change the topic, and adds rows. The run must end without committing them.
    async fn run_through(&mut self, meddling: impl AsyncFnOnce(&Broker, &str)) -> Output {
        let running = self.project.follow();
        self.orders.append(1).unwrap();
        running.logs("committed").await;
        meddling(&self.broker, &self.topic).await;
        self.orders.append(3).unwrap();
        let commits = || running.stderr().matches("committed").count();
        eventually(async || commits() > 1 || running.stderr().contains("error:")).await;
        assert_eq!(commits(), 1, "{}", running.stderr());
        running.wait().await
    }
}

fn mirror() -> Value {
    json!({"mode": "mirror", "key": "id"})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_topic_that_is_made_again_under_a_running_stream_stops_it() {
    for settings in [json!({"key": "id"}), mirror()] {
        let mut stream = TopicStream::loaded(settings.clone()).await;
        let make_again = async |broker: &Broker, topic: &str| {
            broker.delete_topic(topic).await;
            broker.create_topic(topic, 3, json!({"cleanup.policy": "compact"})).await;
        };
        stream.run_through(make_again).await.ends(1, &["is gone", "deltatap reset"]);
        assert_eq!(stream.broker.read(&stream.topic).await, []);
        if settings == mirror() {
            stream.reset_and_deliver().await;
            stream.assert_one_live_record_a_row().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_running_mirror_stops_when_its_topic_begins_to_expire_rows() {
    let mut stream = TopicStream::loaded(mirror()).await;
    let expire = async |broker: &Broker, topic: &str| drop(broker.script(SET_POLICY, &[topic, "delete"]).await);
    stream.run_through(expire).await.ends(2, &["live rows would expire"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_mirror_keeps_one_live_record_a_row_when_its_topic_gains_partitions() {
    let mut stream = TopicStream::loaded(mirror()).await;
    stream.broker.add_partitions(&stream.topic, 7).await;
    stream.edit_and_deliver().await;
    stream.assert_one_live_record_a_row().await;

    stream.reset_and_deliver().await;
    assert_eq!(stream.used_partitions().await.len(), 7);
    stream.edit_and_deliver().await;
    stream.assert_one_live_record_a_row().await;

    stream.broker.add_partitions(&stream.topic, 8).await;
    stream.configure("renamed", json!({"mode": "mirror", "key": "id", "renamed_from": "out"}));
    stream.edit_and_deliver().await;
    stream.assert_one_live_record_a_row().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn another_partitioner_leaves_no_old_rows_in_a_mirror_and_a_random_one_is_refused() {
    let mut stream = TopicStream::loaded(mirror()).await;
    let with = |partitioner| json!({"mode": "mirror", "key": "id", "properties": {"partitioner": partitioner}});
    stream.configure("out", with("fnv1a"));
    stream.edit_and_deliver().await;
    stream.assert_one_live_record_a_row().await;
    stream.reset_and_deliver().await;
    stream.assert_one_live_record_a_row().await;
    stream.configure("out", with("random"));
    stream.project.run(&["check", "p.yaml"]).await.ends(2, &["remove `partitioner`"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_mirror_whose_progress_lacks_its_partitions_learns_them_from_the_topic() {
    let mut stream = TopicStream::loaded(mirror()).await;
    stream.forget_placement().await;
    stream.broker.add_partitions(&stream.topic, 5).await;
    stream.edit_and_deliver().await;
    stream.assert_one_live_record_a_row().await;

    stream.forget_placement().await;
    let moved = stream.broker.read(&stream.topic).await.swap_remove(0);
    stream.broker.send(&stream.topic, 4, &moved.key.unwrap(), &moved.value.unwrap()).await;
    stream.orders.append(1).unwrap();
    stream.project.once().await.ends(1, &["keys have moved", "deltatap reset"]);
    stream.reset_and_deliver().await;
    stream.assert_one_live_record_a_row().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn changes_keep_their_order_when_the_topic_gains_partitions_unless_told_to_spread() {
    for (mut settings, used) in [(json!({}), 1), (json!({"key": "id"}), 3)] {
        let mut stream = TopicStream::loaded(settings.clone()).await;
        stream.broker.add_partitions(&stream.topic, 7).await;
        stream.edit_and_deliver().await;
        assert_eq!(stream.used_partitions().await.len(), used);
        if used > 1 {
            assert_eq!(changes_in_order(&stream.broker, &stream.topic).await, model::changes(&stream.orders, 0));
            settings["properties"] = json!({"partitioner": "murmur2_random"});
            stream.configure("out", settings);
            stream.edit_and_deliver().await;
            assert_eq!(stream.used_partitions().await.len(), 7);
        }
    }
}
