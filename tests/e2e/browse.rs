//! The commands for looking at a share before building on it.

mod outside_source;

use std::{
    os::unix::fs::{PermissionsExt, symlink},
    time::{Duration, SystemTime},
};

use deltatap_synth::{Features, Orders};
use deltatap_testkit::{corpus::read_parquet, services::postgres};
use serde_json::{Value, json};

use crate::{
    model::{self, json_change, json_row, postgres_rows, sorted},
    project::{ORDERS, Project},
};

async fn json(project: &Project, arguments: &[&str]) -> Vec<Value> {
    project.run(&[arguments, &["--format", "json"]].concat()).await.succeeds().json_lines()
}

/// Makes version N look committed at N hours past 2026.
fn space_commits(orders: &Orders) {
    for version in 0..=orders.version() {
        let commit = std::fs::File::open(orders.path().join(format!("_delta_log/{version:020}.json"))).unwrap();
        commit.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600 + version * 3600)).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_and_its_tables_are_listed_and_described() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    orders.append(3).and_then(|()| orders.append(3)).and_then(|()| orders.add_column()).unwrap();
    for address in ["config.share", "config.share#SHOP", "config.share#shop.sales"] {
        assert_eq!(
            json(&project, &["ls", address]).await,
            [json!({"share": "shop", "schema": "sales", "table": "orders"})]
        );
    }
    project.run(&["ls", "config.share#shop.other"]).await.ends(2, &["other"]);
    assert_eq!(json(&project, &["describe", "config.share#shop"]).await[0]["share"], "shop");
    for table in [ORDERS, "orders"] {
        let described = &json(&project, &["describe", table, "--version", "2"]).await[0];
        assert_eq!(
            (&described["change_feed"], &described["columns"][2]["type"]),
            (&json!(true), &json!("decimal(12,2)"))
        );
        assert_eq!(described["columns"].as_array().unwrap().len(), 4);
        assert!(project.run(&["describe", table]).await.succeeds().stdout.contains("extra_1"));
        assert_eq!(json(&project, &["files", table, "--version", "1"]).await.len(), 1);
    }
    let url = project.run(&["files", ORDERS]).await.succeeds().stdout.lines().next().unwrap().to_owned();
    assert!(reqwest::get(url).await.unwrap().bytes().await.unwrap().starts_with(b"PAR1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_and_changes_are_read_by_version_and_by_time() {
    let (project, mut orders) = Project::with_orders(Features { change_feed: true, deletion_vectors: true }, 2).await;
    orders.append(30).and_then(|()| orders.update(5)).unwrap();
    let rows_at_2 = model::rows(&orders);
    let changes_to_2 = model::changes(&orders, 1);
    orders.add_column().and_then(|()| orders.update(5)).and_then(|()| orders.delete(5)).unwrap();
    space_commits(&orders);
    for table in [ORDERS, "orders"] {
        let rows =
            async |at: &[&str]| sorted(json(&project, &[&["read", table], at].concat()).await.iter().map(json_row));
        assert_eq!(rows(&[]).await, model::rows(&orders));
        assert_eq!(rows(&["--version", "2"]).await, rows_at_2);
        assert_eq!(rows(&["--timestamp", "2026-01-01 02:00"]).await, rows_at_2);
        project.run(&["read", table, "--version", "6"]).await.ends(2, &["newest version is 5"]);

        let changes = async |range: &[&str]| json(&project, &[&["changes", table], range].concat()).await;
        let all = changes(&["--from", "0"]).await;
        assert_eq!(sorted(all.iter().map(json_change)), model::changes(&orders, 0));
        assert!(all.iter().all(|change| change.get("extra_1").is_some()));
        let by_time = changes(&["--from", "2026-01-01T01:00:00Z", "--to", "2026-01-01T02:30:00Z"]).await;
        assert_eq!(sorted(by_time.iter().map(json_change)), changes_to_2);
        assert_eq!(by_time[0]["_commit_timestamp"].as_str().unwrap()[..19], *"2026-01-01T01:00:00");
        assert_eq!(
            changes(&["--from", "2027-01-01"]).await.len() + changes(&["--from", "0", "--to", "0"]).await.len(),
            0
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_reads_few_files_and_a_filter_skips_the_others() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    (0..100).for_each(|_| orders.append(20).unwrap());
    let proxy = project.proxy(3).await;
    assert_eq!(json(&project, &["read", ORDERS, "--limit", "10"]).await.len(), 10);
    let filtered = json(&project, &["read", ORDERS, "--where", "ID = 777", "--select", "id * 2 AS twice"]).await;
    assert_eq!((filtered, proxy.counts().files), (vec![json!({"twice": 1554})], 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_takes_its_format_from_its_name_and_a_failure_leaves_it_alone() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    orders.append(2).unwrap();
    project.run(&["read", ORDERS, "-o", "rows.parquet"]).await.succeeds();
    assert_eq!(read_parquet(&project.path("rows.parquet")).num_rows(), 2);
    let formula = ["read", ORDERS, "--select", "-id AS n, '=1+1' AS text", "--limit", "1", "--output", "rows.CSV"];
    project.run(&[&formula[..], &["--raw"]].concat()).await.succeeds();
    assert_eq!(project.read("rows.CSV"), "n,text\n-1,=1+1\n");
    project.run(&formula).await.succeeds();
    project.run(&["read", ORDERS, "--select", "id / 0", "--output", "rows.CSV"]).await.ends(1, &["zero"]);
    assert_eq!(project.read("rows.CSV"), "n,text\n-1,'=1+1\n");
    project.run(&["read", ORDERS, "-o", "rows.xlsx"]).await.ends(2, &["`.xlsx`", "--format"]);

    let file = project.path("rows.CSV");
    let link = project.path("link.csv");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).and_then(|()| symlink(&file, &link)).unwrap();
    project.run(&["read", ORDERS, "--select", "id / 0", "-o", "link.csv"]).await.ends(1, &["zero"]);
    assert!(project.read("rows.CSV").starts_with("n,text"));
    project.run(&["read", ORDERS, "--select", "id", "-o", "link.csv"]).await.succeeds();
    assert_eq!(project.read("rows.CSV"), "id\n1\n2\n");
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn what_init_writes_runs_as_it_is() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    orders.append(5).unwrap();
    for sink in ["postgres", "console"] {
        let file = format!("{sink}.yaml");
        project.run(&["init", ORDERS, "--to", sink, "--output", &file]).await.succeeds();
        let mut command = project.command(&["run", "--once", &file]);
        command.env("DATABASE_URL", &db.url);
        project.spawn(command).wait().await.succeeds();
    }
    assert_eq!(postgres_rows(&db, "orders").await, model::rows(&orders));
    project.run(&["init", ORDERS, "--to", "console", "--output", "postgres.yaml"]).await.ends(2, &["exists"]);
    assert!(
        project
            .run(&["init", "orders", "--to", "console"])
            .await
            .succeeds()
            .stdout
            .contains("#   amount decimal(12,2)")
    );
}
