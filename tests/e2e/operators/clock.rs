//! A stream that was last opened by a process whose clock was ahead, so that its stored epoch lies in the future.

use std::fs;

use deltatap_synth::Features;
use deltatap_testkit::services::postgres;
use serde_json::{Value, json};

use super::read_checkpoint;
use crate::{
    model::into_postgres,
    project::{Project, merge},
};

/// 2100-01-01, in microseconds.
const FUTURE: i64 = 4_102_444_800_000_000;

/// Leaves an epoch from the future in the sink, and no checkpoint.
async fn run_in_the_future(sink: &Value) -> Project {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    orders.append(5).unwrap();
    project.pipeline(json!({"sinks": {"first": sink}}));
    project.once().await.succeeds();
    let (file, mut record) = read_checkpoint(&project);
    record["epoch"] = FUTURE.into();
    fs::write(file, record.to_string()).unwrap();
    project.once().await.succeeds();
    fs::remove_dir_all(project.path(".deltatap")).unwrap();
    project
}

async fn names_the_clock_until_reset(project: &Project) {
    project.once().await.ends(3, &["clock said 2100-01-01", "deltatap reset"]);
    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    project.once().await.ends(0, &["rows=5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_message_names_the_clock_and_reset_works() {
    for sink in [json!({"type": "delta", "path": "lake", "key": "id"}), json!({"type": "parquet", "path": "files"})] {
        names_the_clock_until_reset(&run_in_the_future(&sink).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn so_it_does_when_the_epoch_is_that_of_a_former_name() {
    let db = postgres().await;
    let mut sink = into_postgres(&db, json!({"key": "id"}));
    let project = run_in_the_future(&sink).await;
    merge(&mut sink, json!({"renamed_from": "first"}));
    project.pipeline(json!({"sinks": {"second": sink}}));
    names_the_clock_until_reset(&project).await;
}
