//! What a running pipeline does as its table and its settings change.

use deltatap_core::Context;
use deltatap_server::SharedTable;
use deltatap_storage::Location;
use deltatap_synth::{Features, Order, Orders};
use deltatap_testkit::services::{Bucket, azure, postgres, s3};
use object_store::ObjectStoreExt;
use serde_json::json;

use crate::{
    model::{self, into_postgres, json_change, postgres_rows, sorted},
    project::{Project, eventually},
};

fn console() -> serde_json::Value {
    json!({"type": "console", "format": "json"})
}

#[tokio::test(flavor = "multi_thread")]
async fn latest_means_after_the_first_start_and_a_clean_stop_repeats_nothing() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    orders.append(10).unwrap();
    project.pipeline(json!({"source": {"start": "latest"}, "sinks": {"screen": console()}}));
    assert_eq!(project.once().await.succeeds().stdout, "");
    orders.update(3).unwrap();
    let running = project.follow();
    orders.delete(2).unwrap();
    eventually(async || running.stdout().lines().count() >= 8).await;
    let lines = running.stop("TERM").await.succeeds().json_lines();
    assert_eq!(sorted(lines.iter().map(json_change)), model::changes(&orders, 2));
    assert!(lines[..3].iter().all(|line| line["_change_type"] == "update_preimage"));
    assert_eq!(project.once().await.succeeds().stdout, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_fires_once_when_a_row_starts_to_match_and_clears_when_it_stops() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    let sink = json!({"type": "console", "format": "json", "key": "id", "select": "id", "only": ["insert", "delete"]});
    project.pipeline(json!({"source": {"start": "latest"}, "where": "amount > 10000", "sinks": {"alerts": sink}}));
    project.once().await.succeeds();
    orders.append(1).unwrap();
    let mut expected = Vec::new();
    let mut matching = false;
    for _ in 0..20 {
        if (orders.rows()[0].cents > 1_000_000) != matching {
            matching = !matching;
            expected.push((json!(orders.version()), json!(if matching { "insert" } else { "delete" })));
        }
        if orders.version() < 20 {
            orders.update(1).unwrap();
        }
    }
    let alerts = project.once().await.succeeds().json_lines();
    let alerts: Vec<_> =
        alerts.iter().map(|line| (line["_commit_version"].clone(), line["_change_type"].clone())).collect();
    assert!(expected.len() > 3);
    assert_eq!(alerts, expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn rows_enter_and_leave_a_filtered_mirror_and_a_dead_sink_stalls_no_other() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let dead = into_postgres(&db, json!({"url": "postgres://nobody@127.0.0.1:1/none"}));
    project.pipeline(
        json!({"where": "status <> 'draft'", "sinks": {"dead": dead, "db": into_postgres(&db, json!({"key": "ID"}))}}),
    );
    let running = project.follow();
    for _ in 0..10 {
        orders.random_edit(50).unwrap();
        let expected: Vec<_> = model::rows(&orders).into_iter().filter(|row| !row.contains("draft")).collect();
        eventually(async || postgres_rows(&db, "copy").await == expected).await;
    }
    running.stop("TERM").await.ends(0, &["will keep trying"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_share_with_no_history_feeds_mirrors_by_snapshots_or_a_watermark() {
    let db = postgres().await;
    let (mut project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    project.share([SharedTable::local("shop.sales.orders", orders.path()).unwrap().without_history()]).await;
    orders.append(60).unwrap();
    let sinks = |table: &str| json!({table: into_postgres(&db, json!({"table": table, "key": "id"}))});
    project.pipeline(json!({"sinks": sinks("refused")}));
    project.once().await.ends(2, &["follow: snapshots", "watermark"]);

    let watermark = json!({"follow": "watermark", "watermark": {"column": "updated_at", "lookback": "1s"}, "delete_when": "status = 'draft'"});
    for round in 0..4 {
        project.pipeline(json!({"source": watermark, "where": "amount > 5000", "sinks": sinks("marked")}));
        project.once().await.succeeds();
        let kept = orders.rows().into_iter().filter(|order| order.status != "draft" && order.cents > 500_000);
        assert_eq!(postgres_rows(&db, "marked").await, sorted(kept.map(|order| model::line(&order))), "round {round}");
        orders.update(20).and_then(|()| orders.append(5)).unwrap();
    }
    for _ in 0..3 {
        project.pipeline(json!({"source": {"follow": "snapshots"}, "sinks": sinks("reloaded")}));
        project.once().await.succeeds();
        assert_eq!(postgres_rows(&db, "reloaded").await, model::rows(&orders));
        orders.delete(10).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_watermark_leaves_no_winner_that_stopped_matching() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 9).await;
    let ranked = |table, filter| json!({"table": table, "where": filter, "key": "id", "order_by": "updated_at"});
    let run = async |when_lost| {
        project.pipeline(json!({
            "source": {"follow": "watermark", "watermark": {"column": "updated_at"}, "on_history_lost": when_lost},
            "sinks": {
                "by_value": into_postgres(&db, ranked("by_value", "amount > 10000")),
                "by_key": into_postgres(&db, ranked("by_key", "id % 2 = 0")),
            },
        }));
        project.once().await
    };
    orders.append(40).unwrap();
    run("stop").await.succeeds();
    orders.update(30).unwrap();
    let kept = |wanted: fn(&Order) -> bool| sorted(orders.rows().iter().filter(|it| wanted(it)).map(model::line));
    run("stop").await.ends(1, &["by_value", "does not meet `where`", "on_history_lost: resync"]);
    assert_eq!(postgres_rows(&db, "by_key").await, kept(|order| order.id % 2 == 0));
    run("resync").await.succeeds();
    assert_eq!(postgres_rows(&db, "by_value").await, kept(|order| order.cents > 1_000_000));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn everything_before_a_bad_row_is_delivered_and_its_version_is_named() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    project.pipeline(json!({"sinks": {"db": into_postgres(&db, json!({"key": "id"}))}}));
    orders.append(10).unwrap();
    project.once().await.succeeds();
    (0..5).for_each(|_| orders.append(1).unwrap());
    let before = model::rows(&orders);
    orders.insert(vec![Order { cents: 1, ..orders.rows()[3].clone() }]).unwrap();
    (0..5).for_each(|_| orders.append(1).unwrap());
    project.once().await.ends(1, &["version 7:", "id=4", "order_by"]);
    assert_eq!(postgres_rows(&db, "copy").await, before);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_mirror_whose_settings_or_table_changed_stops_until_it_is_reset() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 6).await;
    let sinks = json!({"db": into_postgres(&db, json!({"key": "id"}))});
    project.pipeline(json!({"where": "id > 5", "sinks": sinks}));
    orders.append(10).unwrap();
    project.once().await.succeeds();
    project.pipeline(json!({"sinks": sinks}));
    project.once().await.ends(2, &["`where`", "deltatap reset"]);
    project.run(&["reset", "p.yaml"]).await.ends(2, &["--yes"]);
    project.run(&["reset", "p.yaml", "--yes"]).await.ends(0, &["replaces them"]);
    project.once().await.succeeds();
    assert_eq!(postgres_rows(&db, "copy").await, model::rows(&orders));

    std::fs::remove_dir_all(orders.path()).unwrap();
    let mut orders = Orders::create(project.path("orders"), Features::CHANGE_FEED, 7).unwrap();
    (0..3).for_each(|_| orders.append(1).unwrap());
    project.once().await.ends(1, &["was replaced", "deltatap reset"]);
    project.run(&["reset", "p.yaml", "--yes", "--sink", "db", "--table", "orders"]).await.succeeds();
    project.once().await.succeeds();
    assert_eq!(postgres_rows(&db, "copy").await, model::rows(&orders));

    orders.append(1).unwrap();
    let status = project.run(&["status", "p.yaml", "--format", "json"]).await.succeeds().json_lines();
    assert_eq!([&status[0]["version"], &status[0]["lag"]], [3, 1]);
    db.execute("DROP TABLE copy").await;
    project.once().await.ends(1, &["is gone", "deltatap reset"]);
    project.run(&["status", "p.yaml"]).await.ends(1, &["is gone", "deltatap reset"]);
}

/// Copies the table's files that the bucket lacks. The log goes last, so that no commit names a missing file.
pub(crate) async fn upload(orders: &Orders, to: &Location) {
    for folder in ["", "_change_data", "_delta_log"] {
        let mut files: Vec<_> =
            std::fs::read_dir(orders.path().join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        for file in files.into_iter().filter(|file| file.is_file()) {
            let target = to.join(file.strip_prefix(orders.path()).unwrap().to_str().unwrap()).unwrap();
            if target.store().head(target.prefix()).await.is_err() {
                target.store().put(target.prefix(), std::fs::read(file).unwrap().into()).await.unwrap();
            }
        }
    }
}

async fn follows_a_table_and_keeps_its_checkpoint_in(bucket: Bucket) {
    let project = Project::new();
    let mut orders =
        Orders::create(project.path("orders"), Features { change_feed: true, deletion_vectors: true }, 8).unwrap();
    let table = format!("{}/orders", bucket.url);
    let location =
        Location::open(&table, &serde_json::from_value(bucket.storage.clone()).unwrap(), &Context::default()).unwrap();
    project.pipeline(json!({
        "source": {"type": "delta", "table": table, "storage": bucket.storage, "start": {"version": 0}},
        "sinks": {"screen": console()},
        "checkpoint": format!("{}/state", bucket.url),
        "checkpoint_storage": bucket.storage,
    }));
    let mut printed = Vec::new();
    for _ in 0..2 {
        (0..6).for_each(|_| orders.random_edit(20).unwrap());
        upload(&orders, &location).await;
        printed.extend(project.once().await.succeeds().json_lines());
    }
    assert_eq!(sorted(printed.iter().map(json_change)), model::changes(&orders, 0));
    assert!(!project.path(".deltatap").exists());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an S3 server: run tests/run"]
async fn a_table_and_the_checkpoint_can_be_on_s3() {
    follows_a_table_and_keeps_its_checkpoint_in(s3()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Azurite: run tests/run"]
async fn a_table_and_the_checkpoint_can_be_on_azure() {
    follows_a_table_and_keeps_its_checkpoint_in(azure()).await;
}
