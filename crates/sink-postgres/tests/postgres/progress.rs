//! Tests the progress table, and which writer may change it.

use std::{fs, sync::Arc};

use deltatap_core::{Epoch, ErrorKind, MicroBatch, Write};
use deltatap_testkit::{
    conformance::Rig,
    services::{Postgres, unique_name},
};
use futures::{StreamExt, future::try_join_all, stream};
use serde_json::json;

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_process_paused_inside_copy_is_taken_over() {
    let database = Database::with("CREATE TABLE t (id bigint PRIMARY KEY, value text)").await;
    let rows = pairs(&(0..20_000).map(|id| (id, "old")).collect::<Vec<_>>());
    let layout = mirroring(&rows, &[0]);
    let (mut old, _) = database.sink().open(&stream_id("s"), Epoch(0)).await.unwrap();
    old.prepare(&layout).await.unwrap();
    let (resume, paused) = tokio::sync::oneshot::channel();
    let rows = stream::iter([Ok(rows)]).chain(stream::once(async { Ok(paused.await.unwrap()) })).boxed();
    let paused = MicroBatch::new("", Write::Load { last: true }, rows);
    let old = tokio::spawn(async move { old.stage(paused).await.map(drop) });
    while database.rows("SELECT pg_relation_size('t_pkey') > 8192").await != ["t"] {}

    database.write(&layout, Write::Load { last: true }, pairs(&[(0, "new")])).await.unwrap();
    resume.send(pairs(&[])).unwrap();
    assert_eq!(old.await.unwrap().unwrap_err().kind(), ErrorKind::Replaced);
    assert_eq!(database.contents().await, ["0|new"]);
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn opening_shuts_out_our_own_earlier_writer_and_never_a_newer_one() {
    let database = Database::start().await;
    let rows = pairs(&[(1, "a")]);
    let (mut dropped, _) = database.sink().open(&stream_id("s"), Epoch(10)).await.unwrap();
    let (mut writer, _) = database.sink().open(&stream_id("s"), Epoch(10)).await.unwrap();
    assert_fails(dropped.advance(step(0)).await, ErrorKind::Transient, "progress");
    assert_fails(dropped.prepare(&appending(&rows)).await, ErrorKind::Transient, "progress");
    assert!(!database.has_table("t").await);

    writer.prepare(&appending(&rows)).await.unwrap();
    let staged = writer.stage(batch(Write::Append, rows)).await.unwrap();
    assert_fails(database.sink().open(&stream_id("s"), Epoch(9)).await, ErrorKind::Replaced, "newer");
    database.sink().open(&stream_id("another"), Epoch(11)).await.unwrap();
    staged.commit(step(0)).await.unwrap();
    assert_eq!(database.contents().await, ["1|a"]);
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn a_target_is_known_by_identity_and_not_by_name() {
    let database = Database::start().await;
    let rows = pairs(&[(1, "a")]);
    let stream = stream_id("s");
    database.write(&appending(&rows), Write::Append, rows.clone()).await.unwrap();
    let state = database.sink_with(json!({"table": "public.T"})).inspect(&stream_id("other")).await.unwrap();
    assert_eq!((state.position, state.has_rows, state.others), (None, true, vec![(stream.clone(), step(0).to)]));
    assert!(!database.sink().inspect(&stream).await.unwrap().target_gone);
    assert!(database.sink_with(json!({"table": "elsewhere"})).inspect(&stream).await.unwrap().target_gone);

    let (mut writer, _) = database.sink().open(&stream, Epoch(1)).await.unwrap();
    writer.prepare(&appending(&rows)).await.unwrap();
    database.execute("DROP TABLE t; CREATE TABLE t (id bigint, value text)").await;
    assert_fails(writer.stage(batch(Write::Append, rows.clone())).await, ErrorKind::Transient, "replaced");
    assert_fails(writer.prepare(&appending(&rows)).await, ErrorKind::Transient, "replaced");
    writer.advance(step(1)).await.unwrap();
    assert!(database.sink().inspect(&stream).await.unwrap().target_gone);
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn a_column_retyped_while_running_is_not_sent_the_old_encoding() {
    let database = Database::start().await;
    let rows = pairs(&[(1, "a")]);
    let (mut writer, _) = database.sink().open(&stream_id("s"), Epoch(1)).await.unwrap();
    writer.prepare(&appending(&rows)).await.unwrap();
    database.execute("ALTER TABLE t ALTER id TYPE double precision").await;
    assert_fails(writer.stage(batch(Write::Append, rows.clone())).await, ErrorKind::Transient, "altered");
    database.write(&appending(&rows), Write::Append, rows).await.unwrap();
    assert_eq!(database.contents().await, ["1|a"]);
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn progress_survives_a_dump_and_restore() {
    let database = Database::start().await;
    let restored = Database::start().await;
    let rows = pairs(&[(1, "a")]);
    database.write(&appending(&rows), Write::Append, rows).await.unwrap();
    let dump = std::env::temp_dir().join(unique_name());
    assert!(Postgres::program("pg_dump").args(["-Fc", &database.url, "-f"]).arg(&dump).status().unwrap().success());
    assert!(Postgres::program("pg_restore").args(["-d", &restored.url]).arg(&dump).status().unwrap().success());
    fs::remove_file(dump).unwrap();
    let state = restored.sink().inspect(&stream_id("s")).await.unwrap();
    assert_eq!((state.position, state.target_gone), (Some(step(0).to), false));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn processes_may_race_to_create_the_schema_and_both_tables() {
    let database = Arc::new(Database::start().await);
    let processes = (0..8).map(|id| {
        let sink = database.sink_with(json!({"table": "fresh.t"}));
        let rows = pairs(&[(id, "a")]);
        tokio::spawn(async move { write_to(&*sink, &id.to_string(), &appending(&rows), Write::Append, rows).await })
    });
    try_join_all(processes).await.unwrap().into_iter().for_each(Result::unwrap);
    assert_eq!(database.rows("SELECT count(DISTINCT id) FROM fresh.t").await, ["8"]);
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn a_user_who_may_create_nothing_can_fill_the_tables_that_check_prints() {
    let user = unique_name();
    let rows = pairs(&[(1, "a")]);
    let database =
        Database::with(&format!("CREATE USER {user} PASSWORD 'p'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")).await;
    let sink = database.sink_with(json!({"url": format!("{}?user={user}&password=p", database.url)}));
    let layout = mirroring(&rows, &[0]);
    assert_fails(sink.check(&layout).await, ErrorKind::Unauthorized, "CREATE TABLE");
    assert_fails(sink.open(&stream_id("s"), Epoch(1)).await, ErrorKind::Unauthorized, "permission denied");

    let statements = database.sink().check(&layout).await.unwrap();
    assert!(!database.has_table("_deltatap_progress").await && !database.has_table("t").await);
    database.execute(&statements.join(";")).await;
    assert_fails(sink.check(&layout).await, ErrorKind::Unauthorized, "GRANT");
    database.execute(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON t, _deltatap_progress TO {user}")).await;
    assert!(sink.check(&layout).await.unwrap().is_empty());
    write_to(&*sink, "s", &layout, Write::Load { last: true }, rows).await.unwrap();
    assert_eq!(database.contents().await, ["1|a"]);
}
