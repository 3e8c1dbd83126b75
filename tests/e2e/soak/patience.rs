//! Tests that must wait minutes on the real clock, and so run only with the soak.

use std::{fs, time::Duration};

use deltatap_synth::Features;
use deltatap_testkit::{
    proxy::{Faults, Rate},
    services::postgres,
};
use serde_json::json;

use crate::{
    many_tables::{SHARE, numbered},
    model::{self, into_postgres, postgres_rows},
    monitor::MonitoredRun,
    project::{Project, eventually},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_file_server_that_only_hangs_makes_the_process_unready_until_it_answers() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let proxy = project.proxy(1).await;
    project.pipeline(json!({"sinks": {"screen": {"type": "console", "format": "json"}}}));
    let monitored = MonitoredRun::start(&project, &[]).await;
    monitored.catches_up().await;
    proxy.set(Faults { hang_files: Rate::Next(2), ..Faults::default() });
    orders.append(3).unwrap();
    eventually(async || monitored.text("/readyz").await.contains("retrying: the source has given nothing")).await;
    eventually(async || monitored.code("/readyz").await == 200 && monitored.running.stdout().lines().count() == 3)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_an_old_shard_took_and_left_are_taken_back() {
    let db = postgres().await;
    let (project, mut tables) = numbered(24).await;
    let sink = into_postgres(&db, json!({"table": "{table}"}));
    // The pipeline has a fixed name, because the name decides which shard has which table.
    project.pipeline(json!({"name": "shop", "source": {"table": SHARE, "poll": "1s"}, "sinks": {"db": sink}}));
    let shards =
        ["0/3", "1/3", "2/3"].map(|shard| project.spawn(project.command(&["run", "p.yaml", "--shard", shard])));
    eventually(async || shards.iter().map(|shard| shard.stderr().matches("committed").count()).sum::<usize>() == 24)
        .await;
    project.run(&["run", "--once", "p.yaml", "--shard", "0/2"]).await.succeeds();
    tables.iter_mut().for_each(|orders| orders.append(1).unwrap());

    // The first shard has lost all of its tables, and comes back as its pod would.
    let [first, _second, third] = shards;
    first.wait().await.ends(3, &[]);
    let _first = project.spawn(project.command(&["run", "p.yaml", "--shard", "0/3"]));
    third.logs("taken over").await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    for (number, orders) in tables.iter().enumerate() {
        eventually(async || postgres_rows(&db, &format!("t{number}")).await == model::rows(orders)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_streams_notice_targets_that_went_back_or_are_gone() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    project.pipeline(json!({"sinks": {
        "restored": into_postgres(&db, json!({"key": "id"})),
        "dropped": into_postgres(&db, json!({"key": "id", "table": "dropped"})),
        "removed": {"type": "delta", "path": "removed", "key": "id"},
        "untouched": {"type": "delta", "path": "untouched", "key": "id"},
    }}));
    orders.append(5).unwrap();
    project.once().await.succeeds();
    db.execute(
        "CREATE TABLE old_rows AS TABLE copy;
         CREATE TABLE old_progress AS SELECT * FROM _deltatap_progress WHERE sink = 'restored'",
    )
    .await;
    orders.append(5).unwrap();
    let running = project.follow();
    eventually(async || running.stderr().matches("committed").count() == 4).await;
    let log_size = || fs::read_dir(project.path("untouched/_delta_log")).unwrap().count();
    let untouched = log_size();

    db.execute(
        "DELETE FROM copy WHERE id NOT IN (SELECT id FROM old_rows);
         DELETE FROM _deltatap_progress WHERE sink = 'restored';
         INSERT INTO _deltatap_progress TABLE old_progress;
         DROP TABLE dropped",
    )
    .await;
    fs::remove_dir_all(project.path("removed")).unwrap();
    eventually(async || postgres_rows(&db, "copy").await == model::rows(&orders)).await;
    running.logs("the target that it filled is gone").await;
    eventually(async || project.run(&["read", "removed", "--format", "json"]).await.json_lines().len() == 10).await;
    assert_eq!(log_size(), untouched);
}
