//! What a stream does when the history that it needs is gone, how `resync` repairs that, and what `verify` finds.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use deltatap_synth::Features;
use deltatap_testkit::{
    corpus,
    services::{postgres, python},
};
use serde_json::{Value, json};

use crate::{
    model::{self, into_postgres, postgres_rows},
    project::{Output, Project, eventually},
};

pub(crate) async fn verify(project: &Project) -> Output {
    project.run(&["verify", "p.yaml", "--format", "json"]).await
}

/// Asserts that `verify` finds a difference in a pipeline of one stream. Returns the keys that it shows as examples.
pub(crate) async fn differences(project: &Project) -> Value {
    verify(project).await.ends(1, &[]).json_lines()[0]["examples"].take()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_vacuumed_change_file_stops_a_mirror_until_it_may_resync_unnoticed() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let sinks = json!({"db": into_postgres(&db, json!({"key": "id"}))});
    project.pipeline(json!({"sinks": sinks}));
    orders.append(5000).unwrap();
    project.once().await.succeeds();
    db.execute("CREATE VIEW report AS SELECT * FROM copy; GRANT SELECT ON copy TO PUBLIC").await;
    // A table that was dropped or truncated would have another id or another file.
    let identity = async || db.rows("SELECT oid, relfilenode, relacl FROM pg_class WHERE relname = 'copy'").await;
    let granted = identity().await;
    orders.delete(100).unwrap();
    let change_files = fs::read_dir(orders.path().join("_change_data")).unwrap();
    change_files.for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    orders.update(50).unwrap();
    project.once().await.ends(1, &["on_history_lost: resync"]);

    project.pipeline(json!({"source": {"on_history_lost": "resync"}, "sinks": sinks}));
    let resynced = AtomicBool::new(false);
    let mut counts = Vec::new();
    let resync = async {
        project.once().await.ends(0, &["reloading"]);
        resynced.store(true, Ordering::SeqCst);
    };
    let watch = async {
        let mut was_last = false;
        while !was_last {
            was_last = resynced.load(Ordering::SeqCst);
            counts.extend(db.rows("SELECT count(*) FROM report").await);
        }
    };
    tokio::join!(resync, watch);
    counts.dedup();
    assert_eq!(counts, ["5000", "4900"]);
    assert_eq!(identity().await, granted);
    assert_eq!(postgres_rows(&db, "report").await, model::rows(&orders));

    assert!(project.run(&["verify", "p.yaml"]).await.succeeds().stdout.contains("equal at version 3, 4900 rows"));
    let id = orders.rows()[7].id;
    db.execute(&format!("UPDATE copy SET amount = amount + 0.01 WHERE id = {id}")).await;
    let shown = project.run(&["verify", "p.yaml"]).await.ends(1, &[]).stdout;
    assert!(
        shown.contains("0 missing, 0 extra, 1 different") && shown.contains(&format!("id={id} in amount")),
        "{shown}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn verify_compares_at_the_mirrors_own_version_and_disturbs_no_writer() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    let latest = json!({"table": "latest", "key": "status", "order_by": "updated_at"});
    project.pipeline(json!({
        "source": {"on_history_lost": "resync"}, "where": "id % 3 > 0", "select": "id, status, updated_at",
        "sinks": {
            "db": into_postgres(&db, json!({"key": "id"})),
            "latest": into_postgres(&db, latest),
            "log": into_postgres(&db, json!({"table": "log", "mode": "changes"})),
        },
    }));
    orders.append(500).unwrap();
    verify(&project).await.ends(1, &["has not finished its first load"]);
    project.once().await.succeeds();
    orders.update(100).unwrap();
    let results = verify(&project).await.succeeds().json_lines();
    let results: Vec<_> = results.iter().map(|line| json!([line["result"], line["version"]])).collect();
    assert_eq!(json!(results), json!([["equal", 1], ["equal", 1], ["skipped", null]]));

    let running = project.follow();
    let verified = AtomicBool::new(false);
    let verifying = async {
        for _ in 0..5 {
            verify(&project).await.succeeds();
        }
        verified.store(true, Ordering::SeqCst);
    };
    let editing = eventually(async || orders.random_edit(20).is_err() || verified.load(Ordering::SeqCst));
    tokio::join!(verifying, editing);
    assert!(!running.stop("TERM").await.succeeds().stderr.contains("keep trying"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn verify_sees_through_the_types_of_a_users_table_and_finds_a_change_in_each() {
    let columns = [
        ("fixed", "status", "char(12)", "'x'"),
        ("label", "'paid'", "state", "'draft'"),
        ("scaled", "amount", "numeric(20,7)", "scaled + 0.0000001"),
        ("decimal", "CAST(id AS DOUBLE) / 8", "positive", "decimal + 1"),
        ("nan", "CAST('NaN' AS FLOAT)", "double precision", "0"),
        ("naive", "updated_at", "timestamp", "naive + '1 microsecond'"),
        ("zoned", "updated_at", "timestamptz", "NULL"),
        ("day", "CAST(updated_at AS DATE)", "date", "day + 1"),
        ("flag", "id > 3", "boolean", "NOT flag"),
        ("bytes", "status", "bytea", "''"),
        ("uid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "uuid", "gen_random_uuid()"),
        ("nested", "named_struct('zz', amount, 'a', CAST('1e300' AS DOUBLE), 'b', status)", "jsonb", "nested - 'a'"),
        ("document", "' {\"b\": 1e2, \"a\": null}'", "jsonb", "'{\"a\": null, \"b\": 101}'"),
        ("verbatim", "make_array(id)", "json", "'[]'"),
        ("items", "make_array(amount, NULL)", "numeric(14,4)[]", "items[1:1]"),
        ("empty", "array_remove(make_array(id), id)", "integer[]", "'{NULL}'"),
    ];
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let types = columns.map(|(name, _, kind, _)| format!("\"{name}\" {kind}")).join(", ");
    db.execute(&format!(
        "CREATE TYPE state AS ENUM ('draft', 'paid'); CREATE DOMAIN positive AS numeric CHECK (VALUE >= 0);
         CREATE TABLE copy (own serial, id numeric(12,2), {types})"
    ))
    .await;
    let select = columns.map(|(name, value, ..)| format!("{value} AS `{name}`")).join(", ");
    let url = format!("{}{}options=-cTimeZone%3DAsia/Tokyo", db.url, if db.url.contains('?') { '&' } else { '?' });
    project.pipeline(
        json!({"select": ["id", select], "sinks": {"db": into_postgres(&db, json!({"key": "id", "url": url}))}}),
    );
    orders.append(6).unwrap();
    project.once().await.succeeds();
    verify(&project).await.succeeds();

    let ids: Vec<_> = orders.rows().iter().map(|order| order.id).collect();
    let changes = columns.map(|(name, .., other)| format!("\"{name}\" = {}", other.replace("decimal", "\"decimal\"")));
    db.execute(&format!("UPDATE copy SET {} WHERE id = {}", changes.join(", "), ids[1])).await;
    db.execute(&format!("UPDATE copy SET id = 99 WHERE id = {}", ids[2])).await;
    let expected = json!([
        {"key": format!("id={}", ids[1]), "problem": "different", "columns": columns.map(|column| column.0)},
        {"key": format!("id={}", ids[2]), "problem": "missing", "columns": []},
        {"key": "id=99.00", "problem": "extra", "columns": []},
    ]);
    assert_eq!(differences(&project).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_source_without_history_is_compared_only_while_it_stands_still() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    project.pipeline(
        json!({"source": {"follow": "snapshots"}, "sinks": {"db": into_postgres(&db, json!({"key": "id"}))}}),
    );
    orders.append(5).unwrap();
    project.once().await.succeeds();
    verify(&project).await.succeeds();
    orders.delete(1).unwrap();
    verify(&project).await.ends(1, &["moved on from version 1", "catch up"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_new_key_replaces_deltatap_s_own_and_leaves_the_users_rules() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    db.execute("CREATE TABLE copy (id bigint NOT NULL, amount numeric)").await;
    let keyed_by = |key| project.pipeline(json!({"sinks": {"db": into_postgres(&db, json!({"key": key}))}}));
    let not_null = "SELECT attname FROM pg_attribute WHERE attrelid = 'copy'::regclass AND attnum > 0 AND attnotnull";
    orders.append(5).unwrap();
    keyed_by(json!(["id", "amount"]));
    project.once().await.succeeds();
    keyed_by(json!(["status", "id"]));
    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    assert!(project.run(&["check", "p.yaml"]).await.succeeds().stdout.contains("DROP CONSTRAINT"));
    project.once().await.succeeds();
    assert_eq!(model::sorted(db.rows(not_null).await), ["id", "status"]);
    let keys = "pg_constraint WHERE conrelid = 'copy'::regclass AND contype IN ('p', 'u')";
    let keys = db.rows(&format!("SELECT pg_get_constraintdef(oid) FROM {keys}")).await;
    assert_eq!(keys, ["PRIMARY KEY (status, id)"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_reads_a_delta_mirror_with_the_schema_of_its_own_version() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 6).await;
    project
        .pipeline(json!({"sinks": {"lake": {"type": "delta", "path": "lake", "key": "id", "partition_by": "status"}}}));
    orders.append(200).unwrap();
    for _ in 0..3 {
        project.once().await.succeeds();
        let held = json!([orders.version(), orders.rows().len()]);
        orders.add_column().unwrap();
        (0..3).for_each(|_| orders.random_edit(20).unwrap());
        let found = &verify(&project).await.succeeds().json_lines()[0];
        assert_eq!(json!([found["version"], found["target_rows"]]), held);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python: run tests/run"]
async fn verify_finds_a_cell_that_another_program_changed_in_a_delta_mirror() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 7).await;
    project.pipeline(json!({"sinks": {"lake": {"type": "delta", "path": "lake", "key": "id"}}}));
    orders.append(20).unwrap();
    project.once().await.succeeds();
    let update = "import deltalake; deltalake.DeltaTable('lake').update({'status': \"'lost'\"}, predicate='id = 7')";
    assert!(python().args(["-c", update]).current_dir(project.path("")).status().unwrap().success());
    assert_eq!(differences(&project).await, json!([{"key": "id=7", "problem": "different", "columns": ["status"]}]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn verify_finds_the_same_differences_when_it_spills() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 8).await;
    let sinks = json!({"db": into_postgres(&db, json!({"key": ["id", "filler"]}))});
    project.pipeline(json!({"select": "id, repeat('x', 2000) AS filler, status", "sinks": sinks}));
    orders.append(6000).unwrap();
    project.once().await.succeeds();
    db.execute("UPDATE copy SET status = 'lost' WHERE id = 1; UPDATE copy SET id = 0 WHERE id = 6000").await;

    let mut with_no_room = project.command(&["verify", "p.yaml"]);
    with_no_room.env("TMPDIR", project.path("missing"));
    project.spawn(with_no_room).wait().await.ends(1, &["TMPDIR"]);
    let found = &verify(&project).await.ends(1, &[]).json_lines()[0];
    let counts = ["source_rows", "target_rows", "missing", "extra", "different"].map(|count| &found[count]);
    assert_eq!(counts, [6000, 6000, 1, 1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres and the corpus: run tests/run"]
async fn verify_raises_no_false_alarm_on_any_table_of_the_corpus() {
    let db = postgres().await;
    for (n, entry) in corpus::index().iter().filter(|entry| entry.rows > 0).enumerate() {
        let table = corpus::unpack(&entry.name);
        let project = Project::new();
        let schema = corpus::read_parquet(&table.snapshot_file()).schema();
        let number = schema.fields().iter().find(|field| field.data_type().is_integer());
        let select = number.map_or("*, 0 AS k".into(), |field| format!("*, coalesce(`{}`, 0) AS k", field.name()));
        project.pipeline(json!({"source": {"type": "delta", "table": table.table()}, "select": select, "sinks": {
            "db": into_postgres(&db, json!({"table": format!("t{n}"), "key": "k", "order_by": "k"})),
            "lake": {"type": "delta", "path": "lake", "key": "k", "order_by": "k"},
        }}));
        project.once().await.succeeds();
        let found = verify(&project).await;
        let is_equal = |line: &&Value| line["result"] == "equal" && line["target_rows"] != 0;
        assert_eq!(found.json_lines().iter().filter(is_equal).count(), 2, "{}: {found:?}", entry.name);
    }
}
