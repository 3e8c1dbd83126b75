//! Timeouts, a broker that dies, full queues and messages that are too large.

use deltatap_core::{Epoch, ErrorKind, Mode, Write};
use deltatap_testkit::{conformance::Rig, kafka::PrivateBroker};
use serde_json::json;

use crate::rig::*;

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_transaction_that_timed_out_takes_its_progress_with_it() {
    let hasty = Topic::new(json!({"properties": {"transaction.timeout.ms": 3000}}));
    let (writer, _) = hasty.open(&appending()).await;
    let staged = stage(&*writer, Write::Append, one_row(1)).await.unwrap();
    // This read ends only once the broker has aborted the transaction.
    assert_eq!(hasty.read().await, []);
    let error = staged.commit(after(0)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Transient, "{error:?}");
    assert!(error.remedy().unwrap().contains("transaction.timeout.ms"), "{error:?}");

    let topic = Topic { options: json!({}), ..hasty };
    assert_eq!(topic.sink().inspect(&stream()).await.unwrap().position, None);
    topic.deliver(&appending(), Write::Append, one_row(1)).await.unwrap();
    assert_eq!(topic.ids().await, [1]);
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_broker_that_dies_in_a_transaction_loses_and_repeats_nothing() {
    let mut private = PrivateBroker::start().await;
    let topic = Topic { broker: private.broker.clone(), ..Topic::new(json!({})) };
    topic.deliver(&appending(), Write::Append, one_row(1)).await.unwrap();
    let (writer, sequence) = topic.open(&appending()).await;
    let staged = stage(&*writer, Write::Append, one_row(2)).await.unwrap();
    private.kill();
    let sink = topic.sink();
    let id = stream();
    let (commit, open) = tokio::join!(staged.commit(after(sequence)), sink.open(&id, Epoch(1)));
    for error in [commit.unwrap_err(), open.err().unwrap()] {
        assert!(error.kind() == ErrorKind::Transient && error.remedy().is_some(), "{error:?}");
    }
    drop(writer);

    private.restart().await;
    let (writer, sequence) = topic.open(&appending()).await;
    assert_eq!(sequence, 1);
    stage(&*writer, Write::Append, one_row(2)).await.unwrap().commit(after(1)).await.unwrap();
    assert_eq!(topic.ids().await, [1, 2]);
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_full_queue_waits_and_keeps_each_keys_order() {
    let topic = Topic::new(json!({"message_key": "value", "properties": {"queue.buffering.max.messages": 10}}));
    let batch = rows((0..1000).map(|id| (id, (id % 7).to_string())));
    topic.deliver(&appending(), Write::Append, vec![batch]).await.unwrap();
    let mut ids = topic.ids().await;
    ids.sort_by_key(|id| id % 7);
    assert_eq!(ids, (0..7).flat_map(|first| (first..1000).step_by(7)).collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn an_abandoned_batch_does_not_join_the_next_commit() {
    let topic = Topic::new(json!({}));
    let (writer, _) = topic.open(&appending()).await;
    drop(stage(&*writer, Write::Append, one_row(1)).await.unwrap());
    writer.advance(after(0)).await.unwrap();
    drop(stage(&*writer, Write::Append, one_row(2)).await.unwrap());
    stage(&*writer, Write::Append, one_row(3)).await.unwrap().commit(after(1)).await.unwrap();
    assert_eq!(topic.ids().await, [3]);
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_message_over_the_topics_limit_names_its_row_and_commits_nothing() {
    let topic = Topic::new(json!({}));
    let keyed = layout(Mode::Append, &[0]);
    topic.broker.create_topic(&topic.name, 1, json!({"max.message.bytes": "5000"})).await;
    let batch = rows([(1, "small".into()), (2, "x".repeat(5000))]);
    let error = topic.deliver(&keyed, Write::Append, vec![batch]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Data);
    assert!(error.to_string().starts_with("the row with id=2: a message of"), "{error:?}");
    assert_eq!(topic.read().await, []);
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn the_topics_limit_bounds_batches_and_may_exceed_the_clients_default() {
    for (limit, count, size) in [(5000, 50, 4000), (3_000_000, 2, 2_500_000)] {
        let topic = Topic::new(json!({"properties": {"compression.type": "none"}}));
        topic.broker.create_topic(&topic.name, 1, json!({"max.message.bytes": limit.to_string()})).await;
        let batch = rows((0..count).map(|id| (id, "x".repeat(size))));
        topic.deliver(&appending(), Write::Append, vec![batch]).await.unwrap();
        assert_eq!(topic.ids().await, Vec::from_iter(0..count));
        assert!(topic.sink().inspect(&stream()).await.unwrap().has_rows);
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn librdkafkas_debug_log_does_not_stall_a_commit() {
    let topic = Topic::new(json!({"properties": {"debug": "all"}}));
    topic.deliver(&appending(), Write::Append, vec![rows((0..12_000).map(|id| (id, "a")))]).await.unwrap();
    assert_eq!(topic.ids().await, Vec::from_iter(0..12_000));
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_message_that_only_the_broker_refuses_stops_the_stream() {
    let topic = Topic::new(json!({"properties": {"message.max.bytes": 100_000, "compression.type": "none"}}));
    topic.broker.create_topic(&topic.name, 1, json!({"max.message.bytes": "5000"})).await;
    let batch = rows((0..20_000).map(|id| (id, "x".repeat(if id == 0 { 6000 } else { 1 }))));
    let error = topic.deliver(&appending(), Write::Append, vec![batch]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Data && error.remedy().unwrap().contains("max.message.bytes"), "{error:?}");
    assert_eq!(topic.read().await, []);
}
