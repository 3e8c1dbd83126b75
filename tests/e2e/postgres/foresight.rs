//! Setups that could fail in a run. Each must either work, or be reported beforehand by `check`.

use super::*;

const PUBLISH: &str = "CREATE PUBLICATION everything FOR ALL TABLES";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn tables_without_a_primary_key_work_under_a_publication() {
    let with_a_unique_index = format!("CREATE TABLE copy ({COLUMNS}, UNIQUE (id)); {PUBLISH}");
    let partitioned = String::from(
        "CREATE TABLE copy (status text) PARTITION BY LIST (status); CREATE TABLE rest PARTITION OF copy DEFAULT;
         CREATE PUBLICATION one FOR TABLE copy WITH (publish_via_partition_root)",
    );
    for (made, settings) in [(PUBLISH, rollup()), (&*with_a_unique_index, mirror()), (&*partitioned, rollup())] {
        let mut scene = Scene::loaded(made, settings).await;
        scene.edit();
        scene.project.once().await.succeeds();
        scene.reset_and_run().await;
        scene.check().await.succeeds();
    }

    let mut scene = Scene::new(&format!("CREATE TABLE copy ({COLUMNS}, UNIQUE (id))"), mirror()).await;
    let running = scene.project.follow();
    running.logs("committed").await;
    scene.db.execute(PUBLISH).await;
    scene.orders.delete(2).unwrap();
    running.logs("version=2").await;
    crate::project::eventually(async || scene.db.rows("SELECT count(*) FROM copy").await == ["18"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_table_that_could_never_be_filled_is_refused_by_check_and_before_any_row() {
    let by_time = format!(
        "CREATE TABLE copy ({COLUMNS}) PARTITION BY RANGE (updated_at); CREATE TABLE rest PARTITION OF copy DEFAULT"
    );
    let by_key_and_then_more = format!(
        "CREATE TABLE copy ({COLUMNS}) PARTITION BY RANGE (id);
         CREATE TABLE rest PARTITION OF copy DEFAULT PARTITION BY LIST (lower(status))"
    );
    for (made, settings, phrase) in [
        (&*by_key_and_then_more, mirror(), "partitioned by an expression"),
        ("", json!({"select": "id, amount AS xmin"}), "`xmin` is reserved"),
        ("", json!({"select": "id AS CTID", "column_case": "lower"}), "`ctid` is reserved"),
        (&*by_time, mirror(), "partitioned by `updated_at`"),
    ] {
        Scene::new(made, settings).await.stops(2, &[phrase]).await;
    }
    let mut scene = Scene::loaded(&by_time, json!({"key": ["id", "updated_at"]})).await;
    scene.edit();
    scene.project.once().await.succeeds();
    scene.assert_mirrored().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn check_foresees_what_a_user_still_lacks() {
    let scene = Scene::loaded("", mirror()).await;
    let (user, url) = scene.db.new_user().await;
    let database = scene.db.rows("SELECT current_database()").await.concat();
    scene.sink(json!({"key": "id", "url": url}));
    let granted =
        format!("GRANT ALL ON copy, _deltatap_progress TO {user}; REVOKE TEMP ON DATABASE {database} FROM PUBLIC");
    scene.db.execute(&granted).await;
    scene.reset_and_run().await;
    scene.assert_mirrored().await;
    for (sql, code, phrase) in [
        ("ALTER TABLE copy ADD own serial".into(), 4, "GRANT USAGE ON SEQUENCE copy_own_seq"),
        (format!("GRANT USAGE ON copy_own_seq TO {user}"), 4, "GRANT TEMPORARY"),
        (format!("ALTER USER {user} SET default_transaction_read_only = on"), 2, "takes no writes"),
    ] {
        scene.db.execute(&sql).await;
        scene.check().await.ends(code, &[phrase]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn check_foresees_a_view_in_the_way_of_a_wider_column() {
    let scene = Scene::loaded("", json!({"select": "CAST(id AS INT) AS id"})).await;
    scene.db.execute("CREATE VIEW report AS TABLE copy").await;
    scene.sink(json!({"select": "id"}));
    scene.check().await.ends(2, &["the view report uses it"]);
}
