//! In a user's table, deltatap may remove what it made or filled itself. It must leave everything else alone.

use super::*;

async fn primary_key(db: &Postgres, table: &str) -> String {
    let keys = format!("pg_constraint WHERE conrelid = '{table}'::regclass AND contype = 'p'");
    db.rows(&format!("SELECT pg_get_constraintdef(oid) FROM {keys}")).await.concat()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_reload_empties_a_column_that_is_no_longer_filled_and_no_other() {
    let made = "CREATE TABLE copy (id bigint, note text DEFAULT 'mine')";
    let scene = Scene::loaded(made, mirror()).await;
    let filled = async || scene.db.rows("SELECT count(status), count(amount), count(note) FROM copy").await;
    scene.sink(json!({"key": "id", "select": "id, status"}));
    scene.reset_and_run().await;
    assert_eq!(filled().await, ["20|0|20"]);

    // From now on the column is the user's.
    scene.db.execute("UPDATE copy SET amount = 1").await;
    scene.reset_and_run().await;
    assert_eq!(filled().await, ["20|20|20"]);

    let renamed = into_postgres(&scene.db, json!({"key": "id", "select": "id", "renamed_from": "db"}));
    scene.project.pipeline(json!({"sinks": {"new": renamed}}));
    scene.reset_and_run().await;
    assert_eq!(filled().await, ["0|20|20"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn what_was_filled_in_one_table_is_not_emptied_in_its_successor() {
    let scene = Scene::loaded("", mirror()).await;
    scene.db.execute("CREATE TABLE new AS TABLE copy; DROP TABLE copy; ALTER TABLE new RENAME TO copy").await;
    scene.sink(json!({"key": "id", "select": "id", "on_existing": "replace"}));
    scene.reset_and_run().await;
    scene.assert_mirrored().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_users_key_stays_when_its_table_gets_the_id_that_another_had() {
    let scene = Scene::loaded(&format!("CREATE TABLE mine ({COLUMNS}, PRIMARY KEY (id))"), mirror()).await;
    // A restore gives tables new ids, but a test cannot choose which. So change the id in the progress table instead.
    let restored = "UPDATE _deltatap_progress
        SET own_key = jsonb_set(own_key::jsonb, '{table}', to_jsonb('mine'::regclass::oid::bigint))::json";
    scene.db.execute(restored).await;
    scene.project.pipeline(json!({"sinks": {"other": into_postgres(&scene.db, json!({"table": "mine"}))}}));
    scene.project.once().await.succeeds();
    assert_eq!(primary_key(&scene.db, "mine").await, "PRIMARY KEY (id)");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn after_a_restore_our_key_can_still_be_changed_and_one_that_the_user_remade_cannot() {
    let mut scene = Scene::loaded("", mirror()).await;
    scene.dump_and_restore(json!({"key": ["status", "id"]})).await;
    scene.reset_and_run().await;
    assert_eq!(primary_key(&scene.db, "copy").await, "PRIMARY KEY (status, id)");

    scene.db.execute("ALTER TABLE copy DROP CONSTRAINT copy_pkey, ADD PRIMARY KEY (status, id)").await;
    scene.sink(mirror());
    scene.reset_and_run().await;
    assert_eq!(primary_key(&scene.db, "copy").await, "PRIMARY KEY (status, id)");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_table_with_a_domain_can_be_reloaded() {
    let mut scene =
        Scene::loaded("CREATE DOMAIN word AS text; CREATE TABLE copy (id bigint, status word)", mirror()).await;
    scene.edit();
    scene.reset_and_run().await;
    scene.assert_mirrored().await;
}
