//! Takes tables that other tools wrote, follows them through the sharing server, and checks what the sinks hold.

use deltatap_server::SharedTable;
use deltatap_testkit::{corpus, services::postgres};
use serde_json::json;

use crate::{
    model::into_postgres,
    project::{Project, python},
};

async fn shared(table: &corpus::Unpacked) -> Project {
    let mut project = Project::new();
    project.share([SharedTable::local("shop.sales.orders", table.table()).unwrap()]).await;
    project
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres and the corpus: run tests/run"]
async fn every_change_feed_arrives_in_postgres() {
    let feeds: Vec<_> = corpus::index().into_iter().filter(|entry| entry.changes_from.is_some()).collect();
    assert!(feeds.len() >= 11);
    for entry in feeds {
        let table = corpus::unpack(&entry.name);
        let db = postgres().await;
        let project = shared(&table).await;
        let start = json!({"version": entry.changes_from});
        project.pipeline(json!({"sinks": {
            "rows": into_postgres(&db, json!({"table": "snapshot"})),
            "feed": into_postgres(&db, json!({"table": "changes", "mode": "changes", "start": start})),
        }}));
        project.once().await.succeeds();
        python("same_rows.py", &["postgres", &db.url, table.snapshot_file().parent().unwrap().to_str().unwrap()]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres and the corpus: run tests/run"]
async fn a_mirror_that_replays_a_whole_feed_ends_with_the_snapshots_rows() {
    for (name, key) in [("cdf-table", "id"), ("cdf-table-delete-unconditional", "id"), ("cdf-table-with-dv", "value")] {
        let table = corpus::unpack(name);
        let db = postgres().await;
        let project = shared(&table).await;
        let mirror = json!({"table": "snapshot", "key": key, "start": {"version": 0}, "batch": {"max_size": 1}});
        project.pipeline(json!({"sinks": {"db": into_postgres(&db, mirror)}}));
        project.once().await.succeeds();
        python("same_rows.py", &["postgres", &db.url, table.snapshot_file().to_str().unwrap()]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python and the corpus: run tests/run"]
async fn every_table_copied_to_parquet_and_to_delta_reads_back_right() {
    let mut copies = Vec::new();
    let mut arguments = Vec::new();
    for entry in corpus::index() {
        let table = corpus::unpack(&entry.name);
        let project = shared(&table).await;
        let mut sinks = json!({});
        for kind in ["parquet", "delta"] {
            sinks[kind] = json!({"type": kind, "path": format!("{kind}/snapshot")});
            if let Some(version) = entry.changes_from {
                let path = format!("{kind}/changes");
                let start = json!({"version": version});
                sinks[format!("{kind} feed")] = json!({"type": kind, "path": path, "mode": "changes", "start": start});
            }
            let paths = [project.path(kind), table.snapshot_file().with_file_name("")];
            arguments.extend([kind.to_owned()].into_iter().chain(paths.map(|path| path.display().to_string())));
        }
        project.pipeline(json!({"sinks": sinks}));
        project.once().await.succeeds();
        copies.push((table, project));
    }
    assert!(copies.len() >= 37);
    python("same_rows.py", &arguments.iter().map(String::as_str).collect::<Vec<_>>()).await;
}
