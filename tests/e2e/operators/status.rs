//! `status` on streams that have stopped.

use std::fs;

use axum::http::StatusCode;
use deltatap_synth::{Features, Orders};
use deltatap_testkit::services::postgres;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use crate::{model::into_postgres, project::Project};

async fn assert_stopped(project: &Project, phrases: &[&str]) {
    let shown = project.run(&["status", "p.yaml"]).await.ends(1, phrases).stdout;
    assert!(shown.contains("stopped"), "{shown}");
    let line = &project.run(&["status", "p.yaml", "--format", "json"]).await.ends(1, &[]).json_lines()[0];
    assert!(line["state"] == "stopped" && line["error"].as_str().unwrap().contains(phrases[0]), "{line}");
}

async fn state(project: &Project) -> Value {
    project.run(&["status", "p.yaml", "--format", "json"]).await.succeeds().json_lines()[0]["state"].take()
}

/// Commits the metadata of version 0 again, which drops every column that was added since.
fn drop_added_columns(orders: &Orders) {
    let commit = |version: u64| orders.path().join(format!("_delta_log/{version:020}.json"));
    let first = fs::read_to_string(commit(0)).unwrap();
    let metadata = first.lines().find(|line| line.contains("metaData")).unwrap();
    fs::write(commit(orders.version() + 1), metadata).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_column_shows_as_a_stop_even_without_the_checkpoint() {
    for select in ["*", "id, extra_1"] {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
        project.pipeline(json!({
            "source": {"type": "delta", "table": "orders"}, "select": select,
            "sinks": {"lake": {"type": "delta", "path": "lake", "key": "id"}},
        }));
        orders.add_column().unwrap();
        orders.append(5).unwrap();
        project.once().await.succeeds();
        orders.append(5).unwrap();
        assert_eq!(state(&project).await, "behind");
        drop_added_columns(&orders);
        fs::remove_dir_all(project.path(".deltatap")).unwrap();
        assert_stopped(&project, &["extra_1"]).await;
        assert!(project.run(&["check", "p.yaml"]).await.stderr.contains("extra_1"));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_progress_row_that_is_gone_shows_as_a_stop() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    project.pipeline(json!({"sinks": {"db": into_postgres(&db, json!({}))}}));
    orders.append(5).unwrap();
    project.once().await.succeeds();
    db.execute("DELETE FROM _deltatap_progress").await;
    assert_stopped(&project, &["no record of it", "help: "]).await;
    for _ in 0..2 {
        project.once().await.ends(1, &["no record of it"]);
    }
    assert_stopped(&project, &["no record of it"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_that_only_delivering_can_find_is_shown_until_a_run_gets_past_it() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let endpoint = Endpoint::start(0, StatusCode::BAD_REQUEST).await;
    project.pipeline(json!({"sinks": {"hook": endpoint.sink(10)}}));
    orders.append(5).unwrap();
    project.once().await.ends(1, &["answered 400"]);
    assert_stopped(&project, &["answered 400", "help: "]).await;
    endpoint.state().quota = 1;
    project.once().await.succeeds();
    assert_eq!(state(&project).await, "caught up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_at_a_row_is_shown_until_a_reset() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    project.pipeline(json!({"sinks": {"files": {"type": "parquet", "path": "out"}}}));
    orders.append(5).unwrap();
    project.once().await.succeeds();
    orders.update(1).unwrap();
    project.once().await.ends(1, &["on_change: skip"]);
    assert_stopped(&project, &["version 2", "on_change: skip"]).await;
    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    assert_eq!(state(&project).await, "not started");
}

#[tokio::test(flavor = "multi_thread")]
async fn lost_history_is_a_stop_unless_the_mirror_may_resync() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    let on_history_lost = |choice: &str| {
        project.pipeline(json!({
            "source": {"type": "delta", "table": "orders", "on_history_lost": choice},
            "sinks": {"lake": {"type": "delta", "path": "lake", "key": "id"}},
        }));
    };
    on_history_lost("stop");
    orders.append(5).unwrap();
    project.once().await.succeeds();
    orders.delete(1).unwrap();
    fs::remove_dir_all(orders.path().join("_change_data")).unwrap();
    project.once().await.ends(1, &["on_history_lost: resync"]);
    assert_stopped(&project, &["version 2", "on_history_lost: resync"]).await;
    on_history_lost("resync");
    project.once().await.succeeds();
    assert_eq!(state(&project).await, "caught up");
}
