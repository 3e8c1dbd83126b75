//! Mistakes that a user can make. Each must give one message, with a remedy and the right exit code.

use deltatap_synth::Features;
use deltatap_testkit::services::postgres;
use serde_json::{Value, json};

use crate::{
    model::{self, into_postgres, postgres_rows},
    project::{Output, Project},
};

#[track_caller]
fn refused(output: Output, code: i32, phrases: &[&str]) {
    let output = output.ends(code, phrases);
    let count = |word| output.stderr.matches(word).count();
    assert_eq!((count("error:"), count("help:"), count("hunter2")), (1, 1, 0), "{}", output.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_in_the_pipeline_are_named_by_run_and_by_check() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    orders.append(3).unwrap();
    let unreachable = json!({"type": "postgres", "url": "postgres://me:hunter2@127.0.0.1:1/sales", "table": "copy"});
    let cases: [(Value, i32, &[&str]); 7] = [
        (json!({"wher": "id > 1"}), 2, &["p.yaml:13", "did you mean `where`"]),
        (json!({"where": "amuont > 1"}), 2, &["p.yaml:13", "did you mean `amount`"]),
        (json!({"sinks": {"out": {"key": "ids"}}}), 2, &["p.yaml:11", "sinks.out.key", "did you mean `id`"]),
        (json!({"source": {"table": "config.share#shop.sales.order"}}), 2, &["shop.sales.order", "deltatap ls"]),
        (json!({"source": {"table": "missing.share#shop.sales.orders"}}), 2, &["p.yaml:5", "missing.share"]),
        (json!({"source": {"start": {"version": 9}}}), 2, &["no version 9", "newest version is 1"]),
        (json!({"sinks": {"out": unreachable}}), 1, &["127.0.0.1:1"]),
    ];
    for (mistake, code, phrases) in cases {
        let mut settings = json!({"sinks": {"out": {"type": "console"}}});
        crate::project::merge(&mut settings, mistake);
        project.pipeline(settings);
        refused(project.once().await, code, phrases);
        refused(project.run(&["check", "p.yaml"]).await, code, phrases);
    }
    project.run(&["check", "--offline", "p.yaml"]).await.succeeds();
    refused(project.run(&["run", "other.yaml"]).await, 2, &["other.yaml"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_or_expired_profile_is_named_and_its_token_is_not() {
    let (project, _) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    project.pipeline(json!({"sinks": {"out": {"type": "console"}}}));
    let mut profile: Value = serde_json::from_str(&project.read("config.share")).unwrap();
    profile["bearerToken"] = "hunter2".into();
    profile["expirationTime"] = "2021-11-12T00:12:29.0Z".into();
    project.write("config.share", profile.to_string());
    refused(project.once().await, 4, &["expired on 2021-11-12"]);
    project.write("config.share", profile.to_string().replace("\"hunter2\"", "hunter2"));
    refused(project.once().await, 2, &["config.share"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_null_or_repeated_key_is_shown_and_a_better_key_loses_nothing() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    orders.append(20).unwrap();
    let keyed_by = |key| {
        let select = "*, nullif(id, 7) AS maybe";
        project.pipeline(json!({"select": select, "sinks": {"db": into_postgres(&db, json!({"key": key}))}}));
    };
    keyed_by("maybe");
    refused(project.once().await, 1, &["version 1", "maybe=null"]);
    keyed_by("status");
    refused(project.once().await, 1, &["version 1", "status="]);
    keyed_by("id");
    let plan = project.run(&["check", "p.yaml"]).await.succeeds().stdout;
    assert!(plan.contains("mirror by id, exactly once") && plan.contains("starts with a snapshot"), "{plan}");
    project.once().await.succeeds();
    assert_eq!(postgres_rows(&db, "copy").await, model::rows(&orders));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn append_stops_at_an_update_while_other_streams_finish() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    let mirror = into_postgres(&db, json!({"table": "mirror", "key": "id"}));
    project.pipeline(
        json!({"source": {"start": {"version": 0}}, "sinks": {"log": into_postgres(&db, json!({})), "db": mirror}}),
    );
    orders.append(5).unwrap();
    let appended = model::rows(&orders);
    orders.update(2).unwrap();
    refused(project.once().await, 1, &["version 2", "on_change: skip", "mode: changes"]);
    assert_eq!(postgres_rows(&db, "copy").await, appended);
    assert_eq!(postgres_rows(&db, "mirror").await, model::rows(&orders));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_wrong_password_exits_4_and_check_writes_nothing() {
    let db = postgres().await;
    let (project, _) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    project.pipeline(
        json!({"sinks": {"db": into_postgres(&db, json!({"url": db.url.replace("test-password", "hunter2")}))}}),
    );
    refused(project.once().await, 4, &["password"]);
    project.pipeline(json!({"sinks": {"db": into_postgres(&db, json!({}))}}));
    assert!(project.run(&["check", "p.yaml"]).await.succeeds().stdout.contains("CREATE TABLE"));
    assert_eq!(db.rows("SELECT count(*) FROM pg_stat_user_tables").await, ["0"]);
    assert!(!project.path(".deltatap").exists());
}
