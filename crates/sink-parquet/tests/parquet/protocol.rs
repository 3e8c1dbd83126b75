//! Staging, manifests and publishing stay exactly once through crashes, paused writers and deleted files.

use std::{fs, path::Path};

use deltatap_core::{Epoch, ErrorKind, Write};
use serde_json::{Value, json};

use crate::support::*;

async fn driver(target: &TestTarget, name: &str) -> Driver {
    Driver::open(&target.sink(json!({})), name, &appending(&numbered(0..0))).await.unwrap()
}

async fn newest_manifest(target: &TestTarget) -> (std::path::PathBuf, Value) {
    let path = Path::new(&target.bucket.url).join(target.files(".json").await.pop().unwrap());
    (path.clone(), serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
}

#[tokio::test]
async fn opening_finishes_publishing_and_removes_what_a_crash_left() {
    let target = TestTarget::new(DISK);
    let mut crashed = driver(&target, "a").await;
    std::mem::forget(crashed.stage(Write::Append, vec![numbered(5..9)]).await.unwrap());
    crashed.append(&numbered(0..2)).await.unwrap();
    let (_, manifest) = newest_manifest(&target).await;
    let path = |name: &str| Path::new(&target.bucket.url).join(manifest["files"][0][name].as_str().unwrap());
    fs::rename(path("published"), path("staged")).unwrap();
    assert_eq!((target.visible().await.len(), target.files(".staged").await.len()), (0, 2));

    driver(&target, "a").await;
    assert_eq!(ids(target.visible().await), [0, 1]);
    assert_eq!(target.files(".staged").await, [""; 0]);
}

#[tokio::test]
async fn a_batch_whose_staged_file_was_deleted_is_not_committed() {
    let target = TestTarget::new(DISK);
    let mut running = driver(&target, "a").await;
    let staged = running.stage(Write::Append, vec![numbered(0..2)]).await.unwrap();
    fs::remove_file(Path::new(&target.bucket.url).join(&target.files(".staged").await[0])).unwrap();
    assert_eq!(running.commit(staged).await.unwrap_err().kind(), ErrorKind::Transient);
    assert_eq!(target.sink(json!({})).inspect(&stream("a")).await.unwrap().position, None);
}

#[tokio::test]
async fn files_that_their_owner_took_away_are_noticed_and_stop_nothing() {
    let target = TestTarget::new(DISK);
    driver(&target, "a").await.append(&numbered(0..2)).await.unwrap();
    let sink = target.sink(json!({}));
    assert!(sink.inspect(&stream("a")).await.unwrap().has_rows);
    fs::remove_file(Path::new(&target.bucket.url).join(&target.files(".parquet").await[0])).unwrap();
    assert!(!sink.inspect(&stream("a")).await.unwrap().has_rows);
    driver(&target, "a").await.append(&numbered(2..3)).await.unwrap();
    assert_eq!(ids(target.visible().await), [2]);
}

#[tokio::test]
async fn old_manifests_are_pruned_and_a_paused_writer_cannot_reuse_their_numbers() {
    let target = TestTarget::new(DISK);
    let mut paused = driver(&target, "a").await;
    let (opened_with, manifest) = newest_manifest(&target).await;
    let mut next = driver(&target, "a").await;
    let staged = paused.stage(Write::Append, vec![numbered(100..101)]).await.unwrap();
    for id in 0..50 {
        next.append(&numbered(id..id + 1)).await.unwrap();
    }
    assert!(target.files(".json").await.len() < 20 && !opened_with.exists());

    // As if it had paused just after seeing that its last manifest was still there.
    fs::write(opened_with, manifest.to_string()).unwrap();
    assert_eq!(paused.commit(staged).await.unwrap_err().kind(), ErrorKind::Transient);
    driver(&target, "a").await;
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..50));
}

#[tokio::test]
async fn streams_share_a_folder_without_touching_each_others_staged_files() {
    let target = TestTarget::new(DISK);
    let mut first = driver(&target, "a").await;
    let staged = first.stage(Write::Append, vec![numbered(0..2)]).await.unwrap();
    for id in 2..4 {
        driver(&target, "b").await.append(&numbered(id..id + 1)).await.unwrap();
    }
    first.commit(staged).await.unwrap();
    assert_eq!(ids(target.visible().await), [0, 1, 2, 3]);
    let others = target.sink(json!({})).inspect(&stream("a")).await.unwrap().others;
    assert_eq!(others.into_iter().map(|(id, at)| (id, at.sequence)).collect::<Vec<_>>(), [(stream("b"), 2)]);
}

#[tokio::test]
async fn a_stream_whose_folder_was_deleted_starts_again() {
    let target = TestTarget::new(DISK);
    let mut running = driver(&target, "a").await;
    running.append(&numbered(0..2)).await.unwrap();
    fs::remove_dir_all(&target.bucket.url).unwrap();
    assert_eq!(running.append(&numbered(2..4)).await.unwrap_err().kind(), ErrorKind::Transient);
    let (_, state) = target.sink(json!({})).open(&stream("a"), Epoch(1)).await.unwrap();
    assert_eq!((state.position, state.has_rows, state.target_gone), (None, false, false));
}

#[tokio::test]
async fn a_newer_format_another_partitioning_and_a_delta_table_are_refused() {
    let target = TestTarget::new(DISK);
    let layout = appending(&numbered(0..0));
    driver(&target, "a").await.append(&numbered(0..2)).await.unwrap();
    let partitioned = target.sink(json!({"partition_by": "value"}));
    assert_refused(partitioned.check(&layout).await, "have `partition_by: []`");
    assert_refused(Driver::open(&partitioned, "a", &layout).await, "have `partition_by: []`");
    assert_refused(target.sink(json!({"partition_by": "valeu"})).check(&layout).await, "did you mean `value`");
    assert_refused(target.sink(json!({"partition_by": ["id", "value"]})).check(&layout).await, "every column");

    fs::write(newest_manifest(&target).await.0, r#"{"format": 2}"#).unwrap();
    assert_refused(partitioned.inspect(&stream("a")).await, "upgrade deltatap");

    let target = TestTarget::new(DISK);
    deltatap_lake::objects::overwrite(&target.location().join("_delta_log/0.json").unwrap(), "{}").await.unwrap();
    assert_refused(target.sink(json!({})).open(&stream("a"), Epoch(1)).await, "is a Delta table");
}

#[tokio::test(flavor = "multi_thread")]
async fn scattered_rows_make_one_file_in_each_partition() {
    let target = TestTarget::new(DISK);
    let scattered = |ids| rows(ids, |id| (id % 1500).to_string());
    let sink = target.sink(json!({"partition_by": "VALUE"}));
    let mut driver = Driver::open(&sink, "a", &appending(&scattered(0..0))).await.unwrap();
    let batches = (0..20).map(|batch| scattered(batch * 1000..(batch + 1) * 1000)).collect();
    let staged = driver.stage(Write::Append, batches).await.unwrap();
    driver.commit(staged).await.unwrap();

    let files = target.files(".parquet").await;
    assert_eq!(files.len(), 1500);
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..20_000));
    let file = files.iter().find(|file| file.starts_with("value=7/")).unwrap();
    assert_eq!(
        ids(read_rows([target.location().join(file).unwrap()]).await),
        Vec::from_iter((7..20_000).step_by(1500))
    );
    assert_refused(driver.append(&rows(0..1, |_| "x".repeat(300))).await, "`value` is too long");
}

/// The large file is uploaded in parts.
async fn write_a_large_file_and_an_odd_folder(store: u8) {
    let long = rows(0..600, |id| if id == 0 { "a/b 100% é".into() } else { format!("{id:040000}") });
    let target = TestTarget::new(store);
    let mut driver = Driver::open(&target.sink(json!({"compression": "none"})), "a", &appending(&long)).await.unwrap();
    driver.append(&long).await.unwrap();
    assert!(target.visible().await[1..] == Vec::from_iter((1..600).map(|id| (id, format!("{id:040000}")))));
    assert_eq!(target.files(".staged").await, [""; 0]);

    let target = TestTarget::new(store);
    let sink = target.sink(json!({"partition_by": "value"}));
    Driver::open(&sink, "a", &appending(&long)).await.unwrap().append(&long.slice(0, 1)).await.unwrap();
    assert!(target.files(".parquet").await[0].starts_with("value=a%2Fb%20100%25%20é/part-"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3 and Azure: run tests/run"]
async fn large_files_and_odd_folders_reach_the_cloud() {
    for store in [S3, AZURE] {
        write_a_large_file_and_an_odd_folder(store).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the GCS emulator: run tests/run"]
async fn large_files_and_odd_folders_reach_gcs() {
    write_a_large_file_and_an_odd_folder(GCS).await;
}

#[tokio::test]
#[ignore = "needs S3 and Azure: run tests/run"]
async fn a_missing_bucket_is_a_clear_error() {
    for store in [S3, AZURE] {
        let mut target = TestTarget::new(store);
        target.bucket.url = target.bucket.url.replace("lake", "missing");
        assert_refused(target.sink(json!({})).open(&stream("a"), Epoch(1)).await, "bucket or container does not exist");
    }
}
