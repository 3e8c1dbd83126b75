//! What happens when a second pipeline names a mirror's table, and what `reset` says that it will replace.

use deltatap_synth::Features;
use deltatap_testkit::services::postgres;
use serde_json::{Value, json};

use crate::{
    model::into_postgres,
    project::{Project, merge},
};

async fn a_newcomer_is_warned_at_each_step(sink: Value) {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let pipeline = |name: &str, settings: Value| {
        let mut sink = sink.clone();
        merge(&mut sink, settings);
        project.pipeline(json!({"name": name, "sinks": {"copy": sink}}));
    };
    // With no terminal to ask on, `reset` says what it would do and changes nothing.
    let reset_says = async |phrases: &[&str]| project.run(&["reset", "p.yaml"]).await.ends(2, phrases);
    orders.append(1200).unwrap();
    pipeline("live", json!({}));
    project.once().await.succeeds();
    reset_says(&["has 1,200 rows, which this stream wrote", "replaces them"]).await;
    let live = project.follow();
    live.logs("started").await;

    let theirs = "has 1,200 rows, which the stream live/copy/shop.sales.orders wrote";
    pipeline("newcomer", json!({"where": "id < 10"}));
    project.once().await.ends(2, &["help: give this sink a target of its own"]);
    reset_says(&[theirs, "the next run stops"]).await;
    pipeline("newcomer", json!({"where": "id < 10", "renamed_from": "live/copy"}));
    project.once().await.ends(2, &["a target of its own"]);
    reset_says(&[theirs, "replaces them", "shuts out live/copy", "a target of its own"]).await;

    orders.append(1).unwrap();
    live.logs("committed").await;
    live.stop("TERM").await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_newcomer_to_a_postgres_mirror_is_warned_and_disturbs_nothing() {
    let db = postgres().await;
    a_newcomer_is_warned_at_each_step(into_postgres(&db, json!({"key": "id"}))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newcomer_to_a_delta_mirror_is_warned_and_disturbs_nothing() {
    a_newcomer_is_warned_at_each_step(json!({"type": "delta", "path": "lake", "key": "id"})).await;
}
