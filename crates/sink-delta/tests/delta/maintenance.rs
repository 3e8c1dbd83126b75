//! Compaction, vacuum and their schedule, alone and beside running writers.

use std::{
    fs,
    path::Path,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, SystemTime},
};

use deltatap_core::Write;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::{relay::Relay, *};

const NO_HISTORY: &str = "1ns";

fn age(target: &TestTarget, paths: &[String], days: u64) {
    for path in paths {
        let file = fs::File::open(Path::new(&target.bucket.url).join(path)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
    }
}

async fn data_files(target: &TestTarget) -> Vec<String> {
    target.files(".parquet").await.into_iter().filter(|path| !path.starts_with("_delta_log")).collect()
}

async fn filled(target: &TestTarget) -> Driver {
    let mut driver = target.driver(json!({}), &appending(&numbered(0..0))).await;
    for id in 0..5 {
        driver.append(&numbered(id..id + 1)).await.unwrap();
    }
    driver
}

#[tokio::test]
async fn compaction_changes_no_row_and_vacuum_counts_from_a_files_removal() {
    let target = TestTarget::new(DISK);
    filled(&target).await;
    age(&target, &target.files("").await, 100);
    let done = target.sink(json!({})).maintain(true).await.unwrap();
    assert_eq!(done, ["compacted 5 files into 1", "wrote a checkpoint of version 6"]);
    assert_eq!(target.last_commit().await.changes().count(), 0);
    let checkpoint = fs::File::open(format!("{}/_delta_log/{:020}.checkpoint.parquet", target.bucket.url, 6)).unwrap();
    let actions = ParquetRecordBatchReader::try_new(checkpoint, 100).unwrap().next().unwrap().unwrap();
    assert_eq!(actions.num_rows() - actions["remove"].null_count(), 5);
    assert_eq!(data_files(&target).await.len(), 6);

    age(&target, &target.files("").await, 29);
    assert_eq!(target.sink(json!({})).maintain(true).await.unwrap(), [""; 0]);
    age(&target, &target.files("").await, 31);
    let longer = json!({"maintenance": {"retain": "40 days"}});
    assert_eq!(target.sink(longer).maintain(true).await.unwrap(), [""; 0]);
    let done = target.sink(json!({})).maintain(true).await.unwrap();
    assert_eq!(done, ["deleted 5 old data files", "deleted 6 old log files"]);
    assert_eq!(ids(target.visible().await), [0, 1, 2, 3, 4]);
    assert_eq!(target.sink(json!({})).inspect(&stream("a")).await.unwrap().position.unwrap().sequence, 5);
}

#[tokio::test]
async fn vacuum_takes_a_crashed_writers_files_and_spares_a_running_ones() {
    let target = TestTarget::new(DISK);
    let mut crashed = filled(&target).await;
    std::mem::forget(crashed.stage(Write::Append, vec![numbered(50..60)]).await.unwrap());
    let mut running = target.driver(json!({}), &appending(&numbered(0..0))).await;
    assert!(crashed.append(&numbered(0..0)).await.is_err());
    let staged = running.stage(Write::Append, vec![numbered(5..6)]).await.unwrap();
    let strays =
        ["new.parquet", "notes.txt", "old.parquet", "sub/_delta_log/0.json", "sub/a.parquet"].map(String::from);
    for stray in &strays {
        deltatap_lake::objects::overwrite(&target.location().join(stray).unwrap(), "x").await.unwrap();
    }
    age(&target, &data_files(&target).await, 1);
    age(&target, &strays[1..], 8);

    let done = target.sink(json!({"maintenance": {"retain": "1h"}})).maintain(true).await.unwrap();
    assert_eq!(done[2..], ["deleted 2 old data files", "deleted 1 old position files"]);
    let left = target.files("").await;
    assert_eq!(strays.iter().filter(|stray| !left.contains(stray)).collect::<Vec<_>>(), ["old.parquet"]);
    running.commit(staged).await.unwrap();
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..6));
}

/// The writer starts again after each fault, as the runtime would.
async fn maintain_beside_a_mirror(store: u8) {
    let target = TestTarget::new(store);
    let layout = mirroring(&numbered(0..0));
    let sink = target.sink(json!({"maintenance": {"retain": NO_HISTORY}}));
    let mut driver = target.driver(json!({}), &layout).await;
    for id in 0..12 {
        let changes = all(MergeOp::Upsert, &numbered(id..id + 2));
        let (outcome, tidied) = tokio::join!(driver.write(Write::Merge, &changes), sink.maintain(true));
        if let Err(error) = tidied {
            assert_eq!(error.kind(), deltatap_core::ErrorKind::Transient, "{error:?}");
        }
        if let Err(error) = outcome {
            assert_eq!(error.kind(), deltatap_core::ErrorKind::Transient, "{error:?}");
            driver = target.driver(json!({}), &layout).await;
            driver.write(Write::Merge, &changes).await.unwrap();
        }
        assert_eq!(ids(target.visible().await), Vec::from_iter(0..id + 2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn maintenance_is_safe_beside_a_mirror_on_disk() {
    maintain_beside_a_mirror(DISK).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3 and Azure: run tests/run"]
async fn maintenance_is_safe_beside_a_mirror_in_the_cloud() {
    maintain_beside_a_mirror(S3).await;
    maintain_beside_a_mirror(AZURE).await;
}

#[tokio::test]
async fn the_schedule_is_kept_in_the_table() {
    let target = TestTarget::new(DISK);
    filled(&target).await;
    assert_eq!(target.sink(json!({})).maintain(false).await.unwrap(), [""; 0], "the table is new");
    let last_run = target.location().join("_deltatap/maintenance.json").unwrap();
    deltatap_lake::objects::overwrite(&last_run, r#"{"format": 1, "finished": 0}"#).await.unwrap();
    assert_eq!(target.sink(json!({})).maintain(false).await.unwrap().len(), 2);
    filled(&target).await;
    assert_eq!(target.sink(json!({})).maintain(false).await.unwrap(), [""; 0], "another process has just run it");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3: run tests/run"]
async fn waiting_for_the_next_run_costs_no_request() {
    let mut target = TestTarget::new(S3);
    let relay = Relay::before(&mut target).await;
    filled(&target).await;
    let sink = target.sink(json!({}));
    sink.maintain(false).await.unwrap();
    assert!(relay.bytes_sent.swap(0, SeqCst) > 0);
    sink.maintain(false).await.unwrap();
    assert_eq!(relay.bytes_sent.load(SeqCst), 0);
}
