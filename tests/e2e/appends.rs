//! `mode: append` on a table whose rows are also updated and deleted.

use deltatap_core::ChangeType;
use deltatap_synth::{Features, Order, Orders};
use serde_json::{Value, json};

use crate::{
    model::{self, json_row, sorted},
    project::{Output, Project, merge},
};

const NO_FEED: Features = Features { change_feed: false, deletion_vectors: false };

async fn append(project: &Project, settings: Value) -> Output {
    let mut sink = json!({"type": "console", "format": "json", "mode": "append", "start": {"version": 0}});
    merge(&mut sink, settings);
    project.pipeline(json!({"sinks": {"out": sink}}));
    project.once().await
}

fn rows(output: Output) -> Vec<String> {
    sorted(output.json_lines().iter().map(json_row))
}

fn inserted(orders: &Orders, wanted: impl Fn(&Order) -> bool) -> Vec<String> {
    let inserts = orders.changes().iter().filter(|change| change.kind == ChangeType::Insert && wanted(&change.order));
    sorted(inserts.map(|change| model::line(&change.order)))
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_feed_a_delete_is_skipped_and_an_update_stops_the_stream_until_it_has_a_key() {
    let (project, mut orders) = Project::with_orders(NO_FEED, 1).await;
    orders.append(10).and_then(|()| orders.delete(2)).and_then(|()| orders.append(3)).unwrap();
    let before = inserted(&orders, |_| true);
    orders.update(4).and_then(|()| orders.append(2)).unwrap();
    let stopped = append(&project, json!({"on_change": "skip"})).await;
    assert_eq!(rows(stopped.ends(1, &["version 4:", "an update looks like an insert", "`key`"])), before);

    append(&project, json!({"key": "id"})).await.ends(2, &["`key` has no effect"]);
    let resumed = append(&project, json!({"on_change": "skip", "key": "id"})).await.succeeds();
    assert_eq!(rows(resumed), inserted(&orders, |order| order.id > 13));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_that_makes_a_row_match_is_no_insert_even_if_its_old_file_could_be_skipped() {
    let (project, mut orders) = Project::with_orders(NO_FEED, 2).await;
    orders.insert(vec![Order { id: 1, status: "paid", cents: -1, updated_at: 0, extras: Vec::new() }]).unwrap();
    orders.update(1).unwrap();
    for on_change in ["stop", "skip"] {
        let stopped =
            append(&project, json!({"where": "id = 1 AND updated_at > '2000-01-01'", "on_change": on_change}));
        assert_eq!(stopped.await.ends(1, &["version 2:", "looks like an insert"]).stdout, "");
    }
    let keyed = json!({"where": "id = 1 AND updated_at > '2000-01-01'", "on_change": "skip", "key": "id"});
    assert_eq!(append(&project, keyed).await.succeeds().stdout, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn updates_of_rows_that_share_a_key_are_all_left_out_and_a_null_key_stops_the_stream() {
    let (project, mut orders) = Project::with_orders(NO_FEED, 3).await;
    orders.append(6).and_then(|()| orders.update(6)).unwrap();
    let by = |part: &str| json!({"on_change": "skip", "key": "part", "select": format!("*, {part} AS part")});
    let stopped = append(&project, by("nullif(id, 3)")).await;
    assert_eq!(stopped.ends(1, &["key is null"]).stdout, "");
    project.run(&["reset", "p.yaml", "--yes"]).await.succeeds();
    assert_eq!(rows(append(&project, by("id % 2")).await.succeeds()), inserted(&orders, |_| true));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_key_a_table_gives_the_same_inserts_with_and_without_a_feed() {
    for seed in 0..4 {
        let features = Features { change_feed: seed & 1 == 0, deletion_vectors: seed & 2 == 0 };
        let (project, mut orders) = Project::with_orders(features, seed).await;
        for _ in 0..4 {
            orders.append(20).and_then(|()| orders.update(15)).and_then(|()| orders.delete(5)).unwrap();
        }
        let keyed = append(&project, json!({"where": "amount > 10000", "on_change": "skip", "key": "id"})).await;
        assert_eq!(rows(keyed.succeeds()), inserted(&orders, |order| order.cents > 1_000_000), "{features:?}");
    }
}
