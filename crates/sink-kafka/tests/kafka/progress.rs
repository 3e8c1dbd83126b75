//! Reading a stream's progress back, whatever has happened on the progress topic.

use deltatap_core::{Epoch, ErrorKind, StreamId, Write};
use deltatap_testkit::{conformance::Rig, kafka::PrivateBroker, link::Quality, services::unique_name};
use serde_json::json;

use crate::rig::*;

/// Writes the last progress entry again with a false position, and then aborts or dies.
const FORGE: &str = r#"
import os
topic, key, value, transactional_id, ending = args
record = json.loads(value)
record["position"]["sequence"] = 99
producer = Producer({**config, "transactional.id": transactional_id, "transaction.timeout.ms": 300000})
producer.init_transactions(60)
producer.begin_transaction()
producer.produce(topic, json.dumps(record), key, partition=0)
assert producer.flush(60) == 0
if ending == "abort":
    producer.abort_transaction(60)
os._exit(0)
"#;

const TRANSACTIONAL_ID: &str = "import hashlib; print('deltatap-' + hashlib.sha256(args[0].encode()).hexdigest()[:32])";

/// Plays the stream that committed last. It begins another commit, and then aborts or dies as `ending` says.
async fn interrupt_commit(topic: &Topic, ending: &str) {
    let last = topic.broker.read(&topic.progress).await.pop().unwrap();
    let key = last.key.unwrap();
    let value = last.value.unwrap();
    let id = topic.broker.script(TRANSACTIONAL_ID, &[&key]).await;
    topic.broker.script(FORGE, &[&topic.progress, &key, &value, id.trim(), ending]).await;
}

async fn sequence(topic: &Topic) -> u64 {
    topic.sink().inspect(&stream()).await.unwrap().position.unwrap().sequence
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn progress_is_found_before_a_commit_marker_an_aborted_transaction_or_an_open_one() {
    let topic = Topic::new(json!({}));
    topic.deliver(&appending(), Write::Append, one_row(1)).await.unwrap();
    assert_eq!(sequence(&topic).await, 1);
    for ending in ["abort", "die"] {
        interrupt_commit(&topic, ending).await;
        assert_eq!(topic.open(&appending()).await.1, 1, "{ending}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn another_streams_open_transaction_neither_hides_progress_nor_hangs() {
    let ours = Topic::new(json!({}));
    let theirs = Topic { name: unique_name(), ..ours.clone() };
    let (writer, _) = ours.open(&appending()).await;
    writer.advance(after(0)).await.unwrap();
    theirs.deliver(&appending(), Write::Append, one_row(1)).await.unwrap();
    interrupt_commit(&theirs, "die").await;
    assert_eq!(sequence(&ours).await, 1, "none of our records lies behind their transaction");

    writer.advance(after(1)).await.unwrap();
    let held_up = ours.sink().open(&stream(), Epoch(1)).await.err().unwrap();
    assert!(held_up.kind() == ErrorKind::Transient && held_up.to_string().contains("open transaction"), "{held_up:?}");
    let layout = appending();
    let ((_, our_commits), (_, their_commits)) = tokio::join!(ours.open(&layout), theirs.open(&layout));
    assert_eq!((our_commits, their_commits), (2, 1));
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn an_older_process_is_turned_away_without_fencing_the_newer() {
    let topic = Topic::new(json!({}));
    let (newer, _) = topic.sink().open(&stream(), Epoch(2)).await.unwrap();
    assert_eq!(topic.sink().inspect(&stream()).await.unwrap().epoch, Epoch(2));
    assert_eq!(topic.sink().open(&stream(), Epoch(1)).await.err().unwrap().kind(), ErrorKind::Replaced);
    newer.advance(after(0)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_deleted_topic_is_gone_even_when_another_has_its_name() {
    let topic = Topic::new(json!({}));
    topic.deliver(&appending(), Write::Append, one_row(1)).await.unwrap();
    let sink = topic.sink();
    let other = StreamId { sink: "other".into(), ..stream() };
    let gone_and_others =
        async || (sink.inspect(&stream()).await.unwrap().target_gone, sink.inspect(&other).await.unwrap().others.len());
    assert_eq!(gone_and_others().await, (false, 1));
    let elsewhere = Topic { name: unique_name(), ..topic.clone() };
    assert_eq!(elsewhere.sink().inspect(&other).await.unwrap().others, []);

    topic.broker.delete_topic(&topic.name).await;
    assert_eq!(gone_and_others().await, (true, 0));
    topic.broker.create_topic(&topic.name, 3, json!({})).await;
    drop(sink.open(&stream(), Epoch(2)).await.unwrap());
    assert_eq!(gone_and_others().await, (true, 0));
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn aborted_messages_are_not_rows() {
    let topic = Topic::new(json!({}));
    let (writer, _) = topic.open(&appending()).await;
    let _staged = stage(&*writer, Write::Append, one_row(1)).await.unwrap();
    assert!(!topic.sink().open(&stream(), Epoch(2)).await.unwrap().1.has_rows);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn looking_again_opens_no_connection_and_fetches_no_old_messages() {
    let (private, link) = PrivateBroker::start_behind(Quality::default()).await;
    let topic =
        Topic { broker: private.broker.clone(), ..Topic::new(json!({"properties": {"compression.type": "none"}})) };
    let (writer, _) = topic.open(&appending()).await;
    let large = rows((0..500).map(|id| (id, "x".repeat(1000))));
    stage(&*writer, Write::Append, vec![large]).await.unwrap().commit(after(0)).await.unwrap();
    for from in 1..100 {
        writer.advance(after(from)).await.unwrap();
    }
    let sink = topic.sink();
    sink.inspect(&stream()).await.unwrap();

    let connections = link.connections();
    let downloaded = link.downloaded();
    for _ in 0..20 {
        let state = sink.inspect(&stream()).await.unwrap();
        assert!(state.has_rows && state.position.unwrap().sequence == 100);
    }
    // A client may still be making its last connection when the first look ends.
    assert!(link.connections() - connections < 5, "{} connections", link.connections() - connections);
    assert!(link.downloaded() - downloaded < 20 * 10_000, "{} bytes", link.downloaded() - downloaded);
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_progress_topic_that_went_back_is_not_answered_from_memory() {
    let topic = Topic::new(json!({}));
    topic.deliver(&appending(), Write::Append, one_row(1)).await.unwrap();
    let older = topic.broker.read(&topic.progress).await.pop().unwrap();
    topic.deliver(&appending(), Write::Append, one_row(2)).await.unwrap();
    let sink = topic.sink();
    let stored = async || sink.inspect(&stream()).await.unwrap().position.map(|position| position.sequence);
    assert_eq!(stored().await, Some(2));

    // Replace the progress topic with a copy that lacks the last commit. Another stream then writes to it, past the
    // offset that the sink had read up to.
    topic.broker.delete_topic(&topic.progress).await;
    assert_eq!(stored().await, None);
    topic.broker.create_topic(&topic.progress, 1, json!({"cleanup.policy": "compact"})).await;
    topic.broker.send(&topic.progress, 0, &older.key.unwrap(), &older.value.unwrap()).await;
    let (other, _) = Topic { name: unique_name(), ..topic.clone() }.open(&appending()).await;
    for from in 0..10 {
        other.advance(after(from)).await.unwrap();
    }
    assert_eq!(stored().await, Some(1));
}
