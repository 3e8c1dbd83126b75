//! Users other than the superuser, reached directly or through a pooler.

use deltatap_testkit::services::Pooler;

use super::*;
use crate::model::{postgres_changes, sorted};

fn every_mode(url: &str) -> Value {
    let sinks = json!({
        "mirror": {"key": "id", "index": "status"},
        "in_place": {"key": "id"},
        "ranked": {"key": "id", "order_by": "updated_at"},
        "inserts": {"on_change": "skip"},
        "feed": {"mode": "changes"},
        "totals": rollup(),
    });
    let mut pipeline = json!({"source": {"on_history_lost": "resync"}, "sinks": sinks});
    for (name, sink) in pipeline["sinks"].as_object_mut().unwrap() {
        crate::project::merge(sink, json!({"type": "postgres", "url": url, "table": name}));
    }
    pipeline
}

/// An owner makes the tables and grants what the manual lists. Then the user loads, follows, verifies and reloads.
async fn run_every_mode_as_a_user_who_owns_nothing(route: impl Fn(&str) -> String) {
    let made = format!("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE TABLE in_place ({COLUMNS}, note text)");
    let Scene { db, project, mut orders } = Scene::new(&made, mirror()).await;
    let (user, url) = db.new_user().await;
    project.pipeline(every_mode(&db.url));
    let printed = project.run(&["check", "p.yaml"]).await.succeeds().stdout;
    let mut statements = Vec::new();
    for line in printed.lines() {
        let start = ["CREATE ", "ALTER "].iter().filter_map(|word| line.find(word)).min();
        statements.extend(start.map(|start| &line[start..]).filter(|statement| !statements.contains(statement)));
    }
    db.execute(&statements.join(";")).await;
    db.execute(&format!(
        "GRANT SELECT, INSERT, UPDATE ON _deltatap_progress TO {user}; GRANT SELECT, INSERT ON inserts, feed TO {user};
         GRANT SELECT, INSERT, UPDATE, DELETE ON mirror, in_place, ranked, totals TO {user}"
    ))
    .await;

    project.pipeline(every_mode(&route(&url)));
    project.run(&["check", "p.yaml"]).await.succeeds();
    let first_rows = model::rows(&orders);
    let first_version = orders.version();
    project.once().await.succeeds();
    let assert_current = async |orders: &Orders| {
        for table in ["mirror", "in_place", "ranked"] {
            assert_eq!(postgres_rows(&db, table).await, model::rows(orders), "{table}");
        }
        let expected = db.rows("SELECT status, count(*), sum(amount) FROM mirror GROUP BY 1").await;
        assert_eq!(sorted(db.rows("SELECT status, count, sum_amount FROM totals").await), sorted(expected));
    };
    for _ in 0..2 {
        orders.update(5).unwrap();
        orders.delete(2).unwrap();
        orders.append(3).unwrap();
        project.once().await.succeeds();
        assert_current(&orders).await;
    }
    assert_eq!(db.rows("SELECT count(*) FROM inserts").await, ["26"]);
    assert_eq!(postgres_changes(&db, "feed").await, model::snapshot_then_changes(&first_rows, first_version, &orders));
    project.run(&["verify", "p.yaml"]).await.succeeds();
    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    orders.update(5).unwrap();
    project.once().await.succeeds();
    assert_current(&orders).await;
    assert!(
        db.rows(&format!("SELECT FROM pg_tables WHERE tableowner = '{user}' AND schemaname = 'public'"))
            .await
            .is_empty()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn every_mode_works_for_a_user_who_owns_nothing() {
    run_every_mode_as_a_user_who_owns_nothing(str::to_owned).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: run tests/run"]
async fn every_mode_works_through_pgbouncer() {
    run_every_mode_as_a_user_who_owns_nothing(|url| Pooler::Usual.url(url)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn row_level_security_that_applies_to_the_user_stops_the_stream() {
    for mut settings in [mirror(), rollup()] {
        let mut scene = Scene::loaded("", settings.clone()).await;
        let (user, url) = scene.db.new_user().await;
        settings["url"] = url.into();
        scene.sink(settings);
        scene
            .db
            .execute(&format!(
                "GRANT ALL ON copy, _deltatap_progress TO {user}; ALTER TABLE copy ENABLE ROW LEVEL SECURITY;
                 CREATE POLICY readers ON copy FOR SELECT USING (true)"
            ))
            .await;
        scene.orders.delete(2).unwrap();
        scene.stops(4, &["row-level security", "BYPASSRLS"]).await;
        scene.db.execute(&format!("ALTER TABLE copy OWNER TO {user}; ALTER TABLE copy FORCE ROW LEVEL SECURITY")).await;
        scene.stops(4, &["row-level security"]).await;
        scene.db.execute(&format!("ALTER USER {user} BYPASSRLS")).await;
        scene.project.once().await.ends(0, &["committed"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn row_level_security_is_noticed_by_a_running_stream() {
    let mut scene = Scene::loaded("", mirror()).await;
    let (user, url) = scene.db.new_user().await;
    scene.db.execute(&format!("GRANT ALL ON copy, _deltatap_progress TO {user}")).await;
    scene.sink(json!({"key": "id", "url": url}));
    scene.orders.update(1).unwrap();
    let running = scene.project.follow();
    running.logs("committed").await;
    scene.db.execute("ALTER TABLE copy ENABLE ROW LEVEL SECURITY").await;
    scene.orders.delete(2).unwrap();
    running.logs("row-level security").await;
    running.wait().await.ends(4, &[]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn new_tables_are_kept_from_the_roles_of_a_public_api() {
    let as_supabase = "DO $$ BEGIN CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service_role;
            EXCEPTION WHEN duplicate_object THEN NULL; END $$;
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service_role";
    let scene = Scene::new(as_supabase, mirror()).await;
    let granted = "SELECT DISTINCT table_name, grantee FROM information_schema.table_privileges
        WHERE table_schema = 'public' AND grantee <> 'postgres' ORDER BY 1, 2";
    scene.project.once().await.ends(0, &["revoked", "anon and authenticated"]);
    assert_eq!(scene.db.rows(granted).await, ["_deltatap_progress|service_role", "copy|service_role"]);

    // A grant that the user makes on a target stays. A grant that lets anyone write the progress table is revoked.
    scene.db.execute("GRANT SELECT ON copy TO anon; GRANT ALL ON _deltatap_progress TO anon").await;
    scene.project.once().await.succeeds();
    assert_eq!(scene.db.rows(granted).await, ["_deltatap_progress|service_role", "copy|anon", "copy|service_role"]);
    scene.project.pipeline(json!({"sinks": {"other": into_postgres(&scene.db, json!({"table": "other"}))}}));
    assert!(scene.check().await.succeeds().stdout.contains(r#"REVOKE ALL ON "other" FROM anon, authenticated"#));
}
