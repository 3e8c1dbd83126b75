//! `where` and `select` in whole pipelines: beside Spark, with the change columns, in `preview`, and after an upgrade.

use std::path::PathBuf;

use deltatap_synth::Features;
use serde_json::{Value, json};

use super::{follow_source, in_order, read, spark::spark};
use crate::project::Project;

/// So that 7 equals 7.0.
fn alike(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(alike).collect(),
        other => other,
    }
}

/// Each of Spark's answers as `read --format json` writes it.
fn as_ours(answer: &Value) -> Value {
    let typed = |name| answer.get(name).and_then(Value::as_str);
    match answer {
        _ if let Some(time) = typed("timestamp") => {
            format!("{time}{}Z", if time.contains('.') { "" } else { ".000000" }).into()
        }
        _ if let Some(date) = typed("date") => date.into(),
        _ if let Some(number) = typed("number") => number.parse().unwrap(),
        Value::Array(items) => items.iter().map(as_ours).collect(),
        other => other.clone(),
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the corpus: run tests/run"]
async fn everyday_expressions_beside_the_corpus_give_sparks_answers() {
    let folder = PathBuf::from(std::env::var("DELTATAP_CORPUS").unwrap()).join("../sql");
    let answers: Value = std::fs::read_to_string(folder.join("everyday.json")).unwrap().parse().unwrap();
    let project = Project::new();
    for (sql, expected) in answers.as_object().unwrap() {
        let rows =
            read(&project, folder.join("table").to_str().unwrap(), &["--select", &format!("id, {sql} AS v")]).await;
        assert_eq!(alike(Value::from_iter(rows.iter().map(|row| row["v"].clone()))), alike(as_ours(expected)), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Spark: run tests/run"]
async fn exploded_and_hashed_mirrors_equal_sparks_result_after_random_changes() {
    const LINES: &str = "id, posexplode(items) AS (pos, item)";
    const HASHED: &str = "id, sha2(lower(trim(email)), 256) AS who, aggregate(items, 0, (n, x) -> n + x.qty) AS units";
    let project = Project::new();
    let mut random = fastrand::Rng::with_seed(7);
    let items = |salt: u32| {
        format!(
            "filter(transform(sequence(0, 3), n -> named_struct('sku', concat('s', n), 'qty', pmod(hash(id, n, {salt}), 5))), x -> x.qty > 1)"
        )
    };
    let new_rows = |first: u32| {
        format!(
            "SELECT id, concat(' User', id % 7, '@Example.com') AS email, {} AS items FROM range({first}, {})",
            items(0),
            first + 20
        )
    };
    let sink = |path, key, select| json!({"type": "delta", "path": path, "key": key, "select": select});
    follow_source(
        &project,
        json!({"sinks": {"lines": sink("lines", json!(["id", "pos"]), LINES), "hashed": sink("hashed", json!("id"), HASHED)}}),
    );
    spark(&project, &[&format!("CREATE TABLE @source USING delta AS {}", new_rows(0).replace('@', "."))]).await;
    for round in 1..=4 {
        // The first rounds have no change feed.
        let feed = format!("ALTER TABLE @source SET TBLPROPERTIES (delta.enableChangeDataFeed = {})", round > 2);
        let mut some = || format!("id % {} = {}", random.u32(3..6), random.u32(..3));
        let update = format!(
            "UPDATE @source SET items = {}, email = if(id % 2 = 0, NULL, concat(email, 'x')) WHERE {}",
            items(round),
            some()
        );
        let delete = format!("DELETE FROM @source WHERE {} AND id % 2 = 1", some());
        let insert = format!("INSERT INTO @source {}", new_rows(round * 20).replace('@', "."));
        project.once().await.succeeds();
        spark(&project, &[&feed, &update, &delete, &insert]).await;
        project.once().await.succeeds();
        for (mirror, select) in [("lines", LINES), ("hashed", HASHED)] {
            let expected = spark(&project, &[&format!("SELECT {select} FROM @source")]).await;
            assert!(expected.len() > 20);
            assert_eq!(read(&project, mirror, &[]).await, expected, "{mirror} in round {round}");
        }
    }
    project.run(&["verify", "p.yaml"]).await.succeeds();
}

async fn changing_orders() -> Project {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    orders.append(40).unwrap();
    orders.update(10).unwrap();
    orders.delete(5).unwrap();
    orders.append(5).unwrap();
    project
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_can_be_filtered_and_described_by_their_change_columns() {
    let project = changing_orders().await;
    let sink = json!({"type": "console", "format": "json", "start": {"version": 0}});
    project.pipeline(json!({"sinks": {"out": sink}}));
    let all = project.once().await.succeeds().json_lines();
    let wanted = all.iter().filter(|row| row["_change_type"] != "insert" && row["_commit_version"].as_u64() > Some(1));
    let wanted =
        Vec::from_iter(wanted.map(|row| json!(format!("{} {}", row["_change_type"].as_str().unwrap(), row["id"]))));

    let select = "_change_type, concat_ws(' ', _change_type, id) AS what";
    project.pipeline(json!({"where": "_change_type <> 'insert' AND _commit_version > 1", "select": select, "sinks": {"other": sink}}));
    let rows = project.once().await.succeeds().json_lines();
    assert!(!wanted.is_empty() && rows[0].as_object().unwrap().len() == 4, "{rows:?}");
    assert_eq!(in_order(rows.iter().map(|row| row["what"].clone()).collect()), in_order(wanted));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_may_select_its_commits_but_not_depend_on_them() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let mirror = |more: Value| {
        let mut sink =
            json!({"type": "delta", "path": "copy", "key": "id", "select": "id, status, _commit_version AS written"});
        crate::project::merge(&mut sink, more);
        project.pipeline(json!({"sinks": {"lake": sink}}));
    };
    for (more, words) in [
        (json!({"where": "_commit_version > 1"}), "`where`"),
        (json!({"key": "written"}), "`key`"),
        (json!({"order_by": "written"}), "`order_by`"),
        (json!({"select": "id, _change_type AS kind"}), "`_change_type`"),
    ] {
        mirror(more);
        project.run(&["check", "p.yaml"]).await.ends(2, &["a mirror cannot use", words]);
    }
    mirror(json!({}));
    orders.append(40).unwrap();
    for _ in 0..4 {
        project.once().await.succeeds();
        orders.random_edit(10).unwrap();
    }
    project.once().await.succeeds();
    let versions = std::collections::BTreeSet::from_iter(
        read(&project, "copy", &[]).await.iter().map(|row| row["written"].as_u64()),
    );
    assert!(versions.len() > 1, "{versions:?}");
    project.run(&["verify", "p.yaml"]).await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_shows_each_mode_and_touches_nothing() {
    let project = changing_orders().await;
    // Nothing listens there.
    let database = |more: Value| {
        let mut sink = json!({"type": "postgres", "url": "postgres://nobody@127.0.0.1:1/none", "table": format!("t{}", more.to_string().len())});
        crate::project::merge(&mut sink, more);
        sink
    };
    let totals = database(
        json!({"group_by": "status", "aggregate": "count(*) AS n, sum(amount) AS total, max(id) AS last, avg(double(id)) AS mean"}),
    );
    let sinks = json!({"copy": database(json!({"key": "id"})), "totals": totals, "feed": {"type": "parquet", "path": "feed", "mode": "changes"}});
    project.pipeline(json!({"where": "id % 2 = 0", "select": "id, upper(status) AS status, amount", "sinks": sinks}));
    let preview =
        async |options: &[&str]| project.run(&[&["preview", "p.yaml", "--format", "json"], options].concat()).await;
    let same_sql = ["--where", "id % 2 = 0", "--select", "id, upper(status) AS status, amount"];

    let rows = read(&project, crate::project::ORDERS, &same_sql).await;
    assert_eq!(in_order(preview(&["--sink", "copy"]).await.succeeds().json_lines()), rows);
    assert_eq!(preview(&["--sink", "copy", "--limit", "2"]).await.succeeds().json_lines().len(), 2);
    for group in preview(&["--sink", "totals"]).await.succeeds().json_lines() {
        let ids = Vec::from_iter(
            rows.iter().filter(|row| row["status"] == group["status"]).map(|row| row["id"].as_f64().unwrap()),
        );
        assert_eq!(group["n"], ids.len());
        assert_eq!(group["last"].as_f64(), ids.iter().copied().reduce(f64::max));
        assert_eq!(group["mean"], ids.iter().sum::<f64>() / ids.len() as f64);
    }
    let changes = project
        .run(&[&["changes", crate::project::ORDERS, "--from", "2", "--format", "json"], &same_sql[..]].concat())
        .await;
    assert_eq!(
        in_order(preview(&["--sink", "feed", "--from", "2"]).await.succeeds().json_lines()),
        in_order(changes.succeeds().json_lines())
    );
    let merge = preview(&["--sink", "copy", "--from", "2"]).await.succeeds().json_lines();
    assert!(!merge.is_empty() && merge.iter().all(|row| row["_operation"].is_string()), "{merge:?}");

    preview(&[]).await.ends(2, &["there are several", "`--sink`"]);
    assert!(project.run(&["preview", "p.yaml"]).await.succeeds().stdout.contains("/totals/shop.sales.orders"));
    assert!(!project.path("feed").exists() && !project.path(".deltatap").exists());
}

/// Makes the stored positions of a Delta target look as the first release wrote them.
fn forget_sql_edition(folder: PathBuf) {
    for entry in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match std::fs::read_to_string(&entry) {
            _ if entry.is_dir() => forget_sql_edition(entry),
            Ok(text) => std::fs::write(entry, text.replace(r#""sql_edition":1,"#, "")).unwrap(),
            Err(_) => {}
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_from_the_first_release_reloads_once_if_its_sql_may_mean_something_else() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    orders.append(40).unwrap();
    for (name, select, reloads) in
        [("plain", "id, status", false), ("rounded", "id, round(double(amount), 1) AS a", true)]
    {
        project.pipeline(json!({"sinks": {name: {"type": "delta", "path": name, "key": "id", "select": select}}}));
        project.once().await.succeeds();
        forget_sql_edition(project.path(name));
        for is_first_run in [true, false] {
            orders.random_edit(10).unwrap();
            let log = project.once().await.succeeds().stderr;
            assert_eq!(log.contains("reloading the table"), reloads && is_first_run, "{name}: {log}");
        }
        project.run(&["verify", "p.yaml"]).await.succeeds();
    }
}
