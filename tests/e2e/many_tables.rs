//! A share of many tables, followed by one process or split among several shards.

use std::time::Duration;

use deltatap_server::SharedTable;
use deltatap_synth::{Features, Orders};
use deltatap_testkit::services::{Postgres, postgres};
use serde_json::json;

use crate::{
    model::{self, into_postgres, postgres_changes, postgres_rows},
    project::{Project, Running, eventually},
};

pub(crate) const SHARE: &str = "config.share#shop.*.*";

/// Tables of five rows, each named `schema.table`.
fn tables(project: &Project, names: &[String]) -> Vec<Orders> {
    let create = |(seed, name)| {
        let mut orders = Orders::create(project.path(name), Features::CHANGE_FEED, seed).unwrap();
        orders.append(5).map(|()| orders).unwrap()
    };
    (0..).zip(names).map(create).collect()
}

fn shared(project: &Project, names: &[String]) -> Vec<SharedTable> {
    names.iter().map(|name| SharedTable::local(&format!("shop.{name}"), project.path(name)).unwrap()).collect()
}

pub(crate) async fn numbered(count: usize) -> (Project, Vec<Orders>) {
    let mut project = Project::new();
    let names = (0..count).map(|number| format!("eu.t{number}")).collect::<Vec<_>>();
    let tables = tables(&project, &names);
    project.share(shared(&project, &names)).await;
    (project, tables)
}

async fn connections(db: &Postgres) -> usize {
    let others = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    db.rows(&format!("SELECT pid FROM pg_stat_activity WHERE {others}")).await.len()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn two_hundred_tables_share_eight_connections_and_a_broken_one_stops_alone() {
    let db = postgres().await;
    let (project, mut tables) = numbered(201).await;
    let mut broken = tables.pop().unwrap();
    broken.insert(broken.rows()).unwrap();
    let sink = into_postgres(&db, json!({"table": "{schema}.{table}", "key": "id"}));
    project.pipeline(json!({"source": {"table": SHARE, "poll": "1s"}, "sinks": {"db": sink}}));
    let running = project.follow();
    let mut most = 0;
    for commits in [200, 400] {
        eventually(async || {
            most = most.max(connections(&db).await);
            running.stderr().matches("committed").count() >= commits
        })
        .await;
        for (number, orders) in tables.iter_mut().enumerate() {
            assert_eq!(postgres_rows(&db, &format!("eu.t{number}")).await, model::rows(orders));
            if commits == 200 {
                orders.update(2).unwrap();
            }
        }
    }
    assert!((2..=8).contains(&most), "{most} connections");
    running.stop("TERM").await.ends(1, &["shop.eu.t200", "more than one row"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn tables_have_their_own_settings_and_new_ones_are_picked_up() {
    let db = postgres().await;
    let mut project = Project::new();
    let names = ["eu.orders", "eu.Events", "eu.tmp_1", "us.late"].map(String::from);
    let tables = tables(&project, &names);
    project.share(shared(&project, &names[..3])).await;
    project.pipeline(json!({
        "source": {"table": SHARE, "exclude": "tmp_*"},
        "tables": {"events": {"mode": "changes", "where": "id > 3"}, "*": {"key": "id"}},
        "sinks": {"db": into_postgres(&db, json!({"table": "{table}"})), "files": {"type": "parquet", "path": "lake/{schema}/{table}"}},
    }));
    let running = project.follow();
    eventually(async || running.stderr().matches("committed").count() == 4).await;
    assert_eq!(postgres_changes(&db, "events").await.len(), 2);
    assert!(!db.has_table("tmp_1").await && project.path("lake/eu/events").is_dir());

    project.share(shared(&project, &names)).await;
    eventually(async || postgres_rows(&db, "late").await == model::rows(&tables[3])).await;
    running.stop("TERM").await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_that_matches_no_table_is_warned_of() {
    let (project, _) = numbered(1).await;
    project.pipeline(json!({"source": {"table": SHARE, "exclude": "t0"}, "sinks": {"screen": {"type": "console"}}}));
    project.once().await.ends(0, &["matches no table"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn check_reports_targets_that_collide_or_cannot_be_named() {
    let db = postgres().await;
    let mut project = Project::new();
    let names = ["eu.orders".into(), "us.ORDERS".into(), format!("eu.{}", "x".repeat(64)), "eu.a\"b".into()];
    tables(&project, &names);
    project.share(shared(&project, &names)).await;
    let into = |table| {
        project
            .pipeline(json!({"source": {"table": SHARE}, "sinks": {"db": into_postgres(&db, json!({"table": table}))}}))
    };
    into("{table}");
    project
        .run(&["check", "p.yaml"])
        .await
        .ends(1, &["shop.eu.orders and shop.us.ORDERS", "63 bytes", "cannot stand for"]);
    into("all");
    project.run(&["check", "--offline", "p.yaml"]).await.ends(2, &["every table would go to"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_sinks_at_the_head_of_a_table_download_each_file_once() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let proxy = project.proxy(1).await;
    let console = |select| json!({"type": "console", "select": select});
    project
        .pipeline(json!({"source": {"start": {"version": 0}}, "sinks": {"a": console("id"), "b": console("status")}}));
    let running = project.follow();
    for commits in 1..=10 {
        orders.append(10).unwrap();
        eventually(async || running.stderr().matches("committed").count() == 2 * commits).await;
    }
    assert_eq!(proxy.counts().files, 10);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn going_from_two_shards_to_three_and_back_under_writes_loses_and_repeats_nothing() {
    let db = postgres().await;
    let (project, mut tables) = numbered(24).await;
    let sink = into_postgres(&db, json!({"table": "{table}", "mode": "changes", "max_connections": 2}));
    project
        .pipeline(json!({"source": {"table": SHARE, "start": {"version": 0}, "poll": "0.2s"}, "sinks": {"db": sink}}));
    let start =
        |index, count| project.spawn(project.command(&["run", "p.yaml", "--shard", &format!("{index}/{count}")]));
    let write = async |tables: &mut [Orders]| {
        for _ in 0..4 {
            tables.iter_mut().for_each(|orders| orders.random_edit(5).unwrap());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let mut pods: Vec<Running> = vec![start(0, 2), start(1, 2)];
    write(&mut tables).await;
    for count in [3, 2] {
        let mut newer = Vec::new();
        for index in (0..count).rev() {
            newer.push(start(index, count));
            write(&mut tables).await;
            // The first new shard takes some tables from the old shards. Those must go on with their other tables.
            if index == 2 {
                eventually(async || pods.iter().any(|pod| pod.stderr().contains("taken over"))).await;
                let commits = |pod: &Running| pod.stderr().matches("committed").count();
                let before: Vec<_> = pods.iter().map(commits).collect();
                write(&mut tables).await;
                eventually(async || pods.iter().zip(&before).all(|(pod, before)| commits(pod) > *before)).await;
            }
        }
        for old in std::mem::replace(&mut pods, newer) {
            tables.iter_mut().for_each(|orders| orders.append(1).unwrap());
            let ended = old.stop("TERM").await;
            assert!(matches!(ended.code, Some(0 | 3)), "{}", ended.stderr);
        }
    }
    for (number, orders) in tables.iter().enumerate() {
        eventually(async || postgres_changes(&db, &format!("t{number}")).await == model::changes(orders, 0)).await;
    }
}
