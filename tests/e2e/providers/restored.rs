//! A table that is restored from a backup and then written again. It has the same id and version numbers as before, but
//! another history.

use std::{fs, time::SystemTime};

use deltatap_synth::{Features, Orders};
use serde_json::{Value, json};

use super::{both_sources, mirror, mirrored};
use crate::{
    model,
    project::{Project, eventually, merge},
};

const FORKED: [&str; 2] = ["is not the one that was read", "deltatap reset"];

/// A table at version 4, and its backup at version 1.
async fn with_backup() -> (Project, Orders, Orders) {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    orders.append(10).unwrap();
    let backup = orders.clone();
    (0..3).for_each(|_| orders.update(3).unwrap());
    (project, orders, backup)
}

fn fork(orders: &mut Orders, backup: &Orders, up_to: u64) {
    orders.restore(backup).unwrap();
    while orders.version() < up_to {
        orders.update(2).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_is_noticed_after_a_restart_at_the_same_version_and_past_it() {
    for source in both_sources() {
        let (project, mut orders, backup) = with_backup().await;
        mirror(&project, &source);
        project.once().await.succeeds();
        let delivered = model::rows(&orders);
        fork(&mut orders, &backup, 4);
        project.once().await.ends(1, &FORKED);
        orders.append(1).unwrap();
        project.once().await.ends(1, &FORKED);
        project.run(&["check", "p.yaml"]).await.ends(1, &FORKED);
        project.run(&["status", "p.yaml"]).await.ends(1, &FORKED);
        assert_eq!(mirrored(&project).await, delivered);

        project.run(&["reset", "p.yaml", "--yes"]).await.succeeds();
        project.once().await.succeeds();
        assert_eq!(mirrored(&project).await, model::rows(&orders));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_between_two_polls_is_noticed() {
    for (source, up_to) in both_sources().iter().flat_map(|source| [(source, 5), (source, 6)]) {
        let (project, mut orders, backup) = with_backup().await;
        mirror(&project, source);
        let running = project.follow();
        running.logs("version=4 rows").await;
        orders.append(1).unwrap();
        running.logs("version=5 rows").await;
        running.signal("STOP");
        fork(&mut orders, &backup, up_to);
        running.signal("CONT");
        running.wait().await.ends(1, &FORKED);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_is_noticed_although_a_server_shows_nothing_of_the_last_commit() {
    let (project, mut orders, backup) = with_backup().await;
    orders.compact().unwrap();
    mirror(&project, &json!({}));
    project.once().await.succeeds();
    fork(&mut orders, &backup, 4);
    orders.compact().and_then(|()| orders.append(1)).unwrap();
    project.once().await.ends(1, &FORKED);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watermark_notices_a_fork_where_history_is_shared() {
    let (project, mut orders, backup) = with_backup().await;
    mirror(&project, &json!({"follow": "watermark", "watermark": {"column": "updated_at"}}));
    project.once().await.succeeds();
    orders.append(1).unwrap();
    project.once().await.succeeds();
    fork(&mut orders, &backup, 6);
    project.once().await.ends(1, &FORKED);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_of_the_table_with_other_file_times_is_the_same_table() {
    for source in both_sources() {
        let (project, mut orders, _) = with_backup().await;
        mirror(&project, &source);
        project.once().await.succeeds();
        for file in fs::read_dir(orders.path().join("_delta_log")).unwrap() {
            fs::File::open(file.unwrap().path()).unwrap().set_modified(SystemTime::now()).unwrap();
        }
        let running = project.follow();
        orders.update(2).unwrap();
        eventually(async || mirrored(&project).await == model::rows(&orders)).await;
        running.stop("TERM").await.succeeds();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_position_that_does_not_identify_its_commit_resumes_and_then_does() {
    for source in both_sources() {
        let (project, mut orders, backup) = with_backup().await;
        let mut pipeline = json!({"sinks": {"screen": {"type": "console", "format": "json"}}});
        merge(&mut pipeline, json!({"source": source}));
        project.pipeline(pipeline);
        project.once().await.succeeds();
        let file = fs::read_dir(project.path(".deltatap")).unwrap().next().unwrap().unwrap().path();
        let mut record: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let cursor = record["position"]["cursor"].as_object_mut().unwrap();
        cursor.retain(|field, _| ["table_id", "version", "columns"].contains(&field.as_str()));
        fs::write(&file, record.to_string()).unwrap();

        assert_eq!(project.once().await.succeeds().stdout, "");
        fork(&mut orders, &backup, 6);
        project.once().await.ends(1, &FORKED);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_that_holds_all_that_was_read_is_followed() {
    for source in both_sources() {
        let (project, mut orders, _) = with_backup().await;
        mirror(&project, &source);
        project.once().await.succeeds();
        let backup = orders.clone();
        orders.append(3).unwrap();
        fork(&mut orders, &backup, 6);
        project.once().await.succeeds();
        assert_eq!(mirrored(&project).await, model::rows(&orders));
    }
}
