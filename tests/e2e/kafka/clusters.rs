//! The Kafka sink on a cluster of two brokers, and on a broker that is far away.

use std::time::Duration;

use deltatap_synth::Features;
use deltatap_testkit::{kafka::PrivateBroker, link::Quality};
use serde_json::json;

use super::{changes_in_order, live_rows};
use crate::{
    many_tables::{SHARE, numbered},
    model,
    project::Project,
};

const CREATE_REPLICATED: &str = r#"
admin = AdminClient(config)
admin.create_topics([NewTopic(args[0], 4, 2, config={"cleanup.policy": "compact"})])[args[0]].result()
"#;

const REPLICAS: &str = r#"
print(len(AdminClient(config).list_topics(args[0], timeout=60).topics[args[0]].partitions[0].replicas))
"#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn new_topics_work_on_two_brokers_of_which_one_hears_of_them_late() {
    let first = PrivateBroker::start().await;
    let _second = first.add_broker(Quality { reply_delay: Duration::from_millis(100), ..Quality::default() }).await;
    let (project, tables) = numbered(30).await;
    let sink =
        json!({"type": "kafka", "brokers": first.broker.address, "topic": "{table}", "mode": "mirror", "key": "id"});
    project.pipeline(json!({"source": {"table": SHARE}, "sinks": {"out": sink}}));
    project.once().await.succeeds();
    let topics: Vec<_> = (0..tables.len()).map(|number| format!("t{number}")).collect();
    assert_eq!(first.broker.count(&topics).await, [5; 30]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn progress_is_replicated_as_its_topic_is_and_a_mirror_outlives_a_broker() {
    // The first broker keeps the cluster's own state, since it is also the only controller.
    let first = PrivateBroker::start().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 32).await;
    let sink = |topic| json!({"type": "kafka", "brokers": first.broker.address, "topic": topic, "progress_topic": format!("{topic}-progress"), "mode": "mirror", "key": "id"});
    project.pipeline(json!({"sinks": {"out": sink("early")}}));
    project.once().await.succeeds();

    let mut second = first.add_broker(Quality::default()).await;
    first.broker.script(CREATE_REPLICATED, &["orders"]).await;
    project.pipeline(json!({"sinks": {"replicated": sink("orders")}}));
    orders.append(200).unwrap();
    let running = project.follow();
    running.logs("committed").await;
    assert_eq!(first.broker.script(REPLICAS, &["orders-progress"]).await.trim(), "2");

    second.kill();
    (0..5).for_each(|_| orders.random_edit(40).unwrap());
    running.logs(&format!("committed version={} ", orders.version())).await;
    assert_eq!(live_rows(&first.broker, "orders").await, model::rows(&orders));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_backlog_and_a_reload_get_through_a_link_too_slow_for_one_transaction() {
    let slow = Quality { upload_bytes_per_second: Some(250_000), ..Quality::default() };
    let (kafka, _link) = PrivateBroker::start_behind(slow).await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 33).await;
    let sink = |topic, mode| {
        let properties = json!({"transaction.timeout.ms": 2000, "compression.type": "none"});
        json!({"type": "kafka", "brokers": kafka.broker.address, "topic": topic, "mode": mode, "key": "id", "properties": properties})
    };
    let mirror = sink("mirror", "mirror");
    project.pipeline(
        json!({"source": {"start": {"version": 0}}, "sinks": {"mirror": mirror, "feed": sink("feed", "changes")}}),
    );
    orders.append(1).unwrap();
    project.once().await.succeeds();

    (0..20).for_each(|_| orders.append(400).unwrap());
    project.once().await.ends(0, &["took longer than 2s"]);
    assert_eq!(live_rows(&kafka.broker, "mirror").await, model::rows(&orders));
    assert_eq!(changes_in_order(&kafka.broker, "feed").await, model::changes(&orders, 0));

    project.pipeline(json!({"sinks": {"mirror": mirror}}));
    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    orders.delete(100).unwrap();
    project.once().await.ends(0, &["took longer than 2s"]);
    assert_eq!(live_rows(&kafka.broker, "mirror").await, model::rows(&orders));
}
