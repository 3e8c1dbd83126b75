//! Two mirrors with a foreign key between them. Each commits by itself, so one may have to wait for the other.

use super::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn the_mirror_that_is_ahead_of_a_foreign_key_waits_for_the_other() {
    for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let made = format!(
            "CREATE TABLE parent ({COLUMNS}, PRIMARY KEY (id));
             CREATE TABLE copy ({COLUMNS}, FOREIGN KEY (id) REFERENCES parent {timing})"
        );
        let mut scene = Scene::new(&made, mirror()).await;
        let parent = json!({"name": "parent", "source": {"type": "delta", "table": "orders"}, "sinks": {
            "db": into_postgres(&scene.db, json!({"table": "parent", "key": "id"})),
        }});
        scene.project.write("parent.yaml", parent.to_string());
        // The first load, an insert, and a delete.
        for (step, ahead, behind) in [(0, "p", "parent"), (1, "p", "parent"), (2, "parent", "p")] {
            match step {
                1 => scene.orders.append(2).unwrap(),
                2 => scene.orders.delete(2).unwrap(),
                _ => {}
            }
            let start = |name| scene.project.spawn(scene.project.command(&["run", "--once", &format!("{name}.yaml")]));
            let waiting = start(ahead);
            waiting.logs("foreign key").await;
            start(behind).wait().await.succeeds();
            waiting.wait().await.ends(0, &["to catch up"]);
            scene.assert_mirrored().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn nobody_waits_for_a_table_that_no_stream_fills() {
    let made = format!(
        "CREATE TABLE parent (id bigint PRIMARY KEY); INSERT INTO parent VALUES (1);
         CREATE TABLE copy ({COLUMNS}, FOREIGN KEY (id) REFERENCES parent)"
    );
    let output = Scene::new(&made, mirror()).await.project.once().await.ends(1, &["foreign key"]);
    assert!(!output.stderr.contains("to catch up"));
}
