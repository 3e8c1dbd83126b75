//! Streams that change their name, and streams that share a target.

use deltatap_synth::{Features, Orders};
use deltatap_testkit::{
    kafka,
    services::{postgres, unique_name},
};
use serde_json::{Value, json};

use crate::{
    model::{self, into_postgres, json_change, json_row, postgres_rows, sorted},
    project::{ORDERS, Project, merge},
};

const RESPELT: &str = "config.share#Shop.sales.ORDERS";

/// Renames a sink while the process of its old name, which has nothing to commit yet, runs on.
async fn rename_before_the_first_commit(mut sink: Value) -> (Project, Orders) {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    merge(&mut sink, json!({"mode": "append", "start": {"version": 1}}));
    project.pipeline(json!({"sinks": {"old": sink}}));
    let old = project.follow();
    let old_pipeline = project.read("p.yaml");
    old.logs("started").await;
    sink["renamed_from"] = "old".into();
    project.pipeline(json!({"sinks": {"new": sink}}));
    project.once().await.succeeds();

    orders.append(5).unwrap();
    old.wait().await.ends(3, &["taken over"]);
    project.write("old.yaml", old_pipeline);
    project.run(&["run", "--once", "old.yaml"]).await.ends(2, &["already delivers"]);
    project.once().await.succeeds();
    (project, orders)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_former_name_that_has_committed_nothing_is_shut_out_of_postgres() {
    let db = postgres().await;
    let (_project, orders) = rename_before_the_first_commit(into_postgres(&db, json!({}))).await;
    assert_eq!(postgres_rows(&db, "copy").await, model::rows(&orders));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_former_name_that_has_committed_nothing_is_shut_out_of_kafka() {
    let broker = kafka::shared();
    let topic = unique_name();
    let sink = json!({"type": "kafka", "brokers": broker.address, "topic": topic});
    let (_project, orders) = rename_before_the_first_commit(sink).await;
    assert_eq!(sorted(broker.read(&topic).await.iter().map(|it| json_row(&it.json()))), model::rows(&orders));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python: run tests/run"]
async fn a_former_name_that_has_committed_nothing_is_shut_out_of_a_folder() {
    for (kind, engine) in [("delta", "deltalake"), ("parquet", "glob")] {
        let (project, orders) = rename_before_the_first_commit(json!({"type": kind, "path": "lake"})).await;
        let rows = crate::lake::read_with(engine, &project, "lake").await;
        assert_eq!(sorted(rows.iter().map(json_row)), model::rows(&orders), "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_former_name_that_now_fills_another_table_keeps_its_progress() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    let mut sinks = json!({"old": into_postgres(&db, json!({"table": "other"}))});
    for _ in 0..3 {
        orders.append(5).unwrap();
        project.pipeline(json!({"sinks": sinks}));
        project.once().await.succeeds();
        sinks["new"] = into_postgres(&db, json!({"renamed_from": "old"}));
    }
    for table in ["other", "copy"] {
        assert_eq!(postgres_rows(&db, table).await, model::rows(&orders), "{table}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_table_in_another_letter_case_is_the_same_stream() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let sinks = json!({
        "screen": {"type": "console", "format": "json", "start": {"version": 0}},
        "shared": into_postgres(&db, json!({"shared": true})),
        "mirror": into_postgres(&db, json!({"table": "mirror", "key": "id"})),
    });
    let mut printed = Vec::new();
    for table in [ORDERS, RESPELT, RESPELT, ORDERS] {
        orders.append(5).unwrap();
        project.pipeline(json!({"source": {"table": table}, "sinks": sinks}));
        printed.extend(project.once().await.succeeds().json_lines());
    }
    assert_eq!(sorted(printed.iter().map(json_change)), model::changes(&orders, 0));
    for table in ["copy", "mirror"] {
        assert_eq!(postgres_rows(&db, table).await, model::rows(&orders), "{table}");
    }

    project.pipeline(json!({"source": {"table": RESPELT}, "where": "id = 1", "sinks": {"mirror": sinks["mirror"]}}));
    project.once().await.ends(2, &["`where`", "deltatap reset"]);
    project.run(&["reset", "p.yaml", "--yes"]).await.succeeds();
    project.once().await.succeeds();
    assert_eq!(db.rows("SELECT id FROM mirror").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_second_stream_of_a_table_joins_a_target_only_when_it_is_shared() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    let mut sinks = json!({"even": into_postgres(&db, json!({"where": "id % 2 = 0"}))});
    let mut run = async |sinks: &Value| {
        orders.append(6).unwrap();
        project.pipeline(json!({"sinks": sinks}));
        project.once().await
    };
    run(&sinks).await.succeeds();
    sinks["odd"] = into_postgres(&db, json!({"where": "id % 2 = 1"}));
    run(&sinks).await.ends(1, &["already delivers", "shared: true"]);
    sinks["odd"]["shared"] = true.into();
    for _ in 0..2 {
        run(&sinks).await.succeeds();
    }
    assert_eq!(postgres_rows(&db, "copy").await, model::rows(&orders));
}
