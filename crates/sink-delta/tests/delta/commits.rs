//! Commits stay exactly once beside other writers, lost replies, restores and deleted files.

use std::{fs, path::Path, sync::atomic::Ordering::SeqCst};

use deltatap_core::{Advance, Epoch, ErrorKind, Version, Write};

use crate::{relay::Relay, *};

fn plain() -> Layout {
    appending(&numbered(0..0))
}

/// Each pipeline also races to create the table.
async fn append_at_once(store: u8) {
    let target = TestTarget::new(store);
    let pipelines = (0..4).map(|pipeline| {
        let sink = target.sink(json!({"properties": {"delta.checkpointInterval": 7}}));
        tokio::spawn(async move {
            let mut driver = Driver::open(&sink, &pipeline.to_string(), &plain()).await.unwrap();
            for id in pipeline * 10..pipeline * 10 + 10 {
                driver.append(&numbered(id..id + 1)).await.unwrap();
            }
        })
    });
    futures::future::try_join_all(pipelines).await.unwrap();
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..40));
    let state = target.sink(json!({})).inspect(&stream("0")).await.unwrap();
    assert_eq!((state.position.unwrap().sequence, state.others.len()), (10, 3));
    let own_files = deltatap_lake::objects::names(&target.location().join("_deltatap").unwrap()).await.unwrap();
    assert_eq!(own_files.len(), 4, "one position file for each stream");
}

#[tokio::test(flavor = "multi_thread")]
async fn several_pipelines_append_at_once_on_disk() {
    append_at_once(DISK).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3 and Azure: run tests/run"]
async fn several_pipelines_append_at_once_in_the_cloud() {
    append_at_once(S3).await;
    append_at_once(AZURE).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3: run tests/run"]
async fn a_put_that_meets_its_own_first_try_commits_once() {
    let mut target = TestTarget::new(S3);
    let relay = Relay::before(&mut target).await;
    let mut driver = target.driver(json!({}), &plain()).await;
    relay.lose_reply.store(true, SeqCst);
    driver.append(&numbered(0..2)).await.unwrap();
    assert!(!relay.lose_reply.load(SeqCst));
    assert_eq!((target.last_commit().await.version, ids(target.visible().await)), (Version(1), vec![0, 1]));
}

#[tokio::test]
async fn of_two_copies_that_start_together_only_one_commits() {
    let target = TestTarget::new(DISK);
    let sink = || target.sink(json!({}));
    let (mut late, _) = sink().open(&stream("a"), Epoch(2)).await.unwrap();
    target.driver(json!({}), &plain()).await.append(&numbered(0..2)).await.unwrap();
    assert_eq!(late.prepare(&plain()).await.unwrap_err().kind(), ErrorKind::Transient);
    assert_eq!(sink().open(&stream("a"), Epoch(2)).await.unwrap().1.position.unwrap().sequence, 1);
}

#[tokio::test]
async fn an_overdue_checkpoint_is_written_by_a_later_commit_with_our_txn() {
    let target = TestTarget::new(DISK);
    let options = json!({"properties": {"delta.checkpointinterval": "10"}});
    let mut driver = target.driver(options.clone(), &plain()).await;
    for id in 0..10 {
        driver.append(&numbered(id..id + 1)).await.unwrap();
    }
    let log = Path::new(&target.bucket.url).join("_delta_log");
    for name in [&format!("{:020}.checkpoint.parquet", 10), "_last_checkpoint"] {
        fs::remove_file(log.join(name)).unwrap();
    }
    target.driver(options, &plain()).await;
    assert_eq!(target.files(".checkpoint.parquet").await, [format!("_delta_log/{:020}.checkpoint.parquet", 11)]);

    (0..11).for_each(|version| fs::remove_file(log.join(format!("{version:020}.json"))).unwrap());
    assert_eq!(target.sink(json!({})).inspect(&stream("a")).await.unwrap().position.unwrap().sequence, 10);
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_restore_stops_the_stream_until_it_is_reset() {
    let target = TestTarget::new(DISK);
    let options = json!({"maintenance": {"retain": "1ns"}});
    let mut driver = target.driver(json!({}), &plain()).await;
    driver.append(&numbered(0..2)).await.unwrap();
    target.commit_by_hand(&[json!({"commitInfo": {"operation": "RESTORE"}})]).await;
    assert_eq!(driver.append(&numbered(2..4)).await.unwrap_err().kind(), ErrorKind::Transient);
    target.commit_by_hand(&[json!({"commitInfo": {"operation": "WRITE"}})]).await;

    let sink = target.sink(options);
    for _ in 0..2 {
        sink.maintain(true).await.unwrap();
        assert!(sink.open(&stream("a"), Epoch(1)).await.unwrap().1.target_gone);
    }
    let (writer, state) = sink.open(&stream("a"), Epoch(2)).await.unwrap();
    writer.advance(Advance { from: 1, to: state.position.unwrap().released() }).await.unwrap();
    assert!(!sink.inspect(&stream("a")).await.unwrap().target_gone);
}

#[tokio::test]
async fn a_table_that_is_deleted_under_a_writer_gets_no_commit() {
    let target = TestTarget::new(DISK);
    let mut driver = target.driver(json!({}), &plain()).await;
    fs::remove_dir_all(&target.bucket.url).unwrap();
    assert_eq!(driver.append(&numbered(0..2)).await.unwrap_err().kind(), ErrorKind::Transient);
    assert_eq!(target.log().try_latest_version().await.unwrap(), None);
}

#[tokio::test]
async fn a_merge_yields_to_anyone_who_changed_rows_or_files_meanwhile() {
    let target = TestTarget::new(DISK);
    let layout = mirroring(&numbered(0..0));
    let mut mirror = target.driver(json!({}), &layout).await;
    let staged = mirror.stage(Write::Merge, vec![all(MergeOp::Insert, &numbered(0..1))]).await.unwrap();
    let mut other = Driver::open(&target.sink(json!({})), "b", &plain()).await.unwrap();
    for id in 0..2 {
        other.append(&numbered(id..id + 1)).await.unwrap();
    }
    assert_refused(mirror.commit(staged).await, "Transient: another writer changed rows");

    let staged = mirror.stage(Write::Merge, vec![all(MergeOp::Delete, &numbered(0..1))]).await.unwrap();
    target.sink(json!({})).maintain(true).await.unwrap();
    assert_refused(mirror.commit(staged).await, "Transient: another writer rewrote the same files");
    assert_eq!(ids(target.visible().await), [0, 1]);
}

#[tokio::test]
async fn a_lost_or_newer_position_file_stops_the_stream() {
    let target = TestTarget::new(DISK);
    target.driver(json!({}), &plain()).await;
    let file = Path::new(&target.bucket.url).join(target.files(".json").await.pop().unwrap());
    fs::write(&file, r#"{"format": 2}"#).unwrap();
    assert_refused(target.sink(json!({})).open(&stream("a"), Epoch(1)).await, "upgrade deltatap");
    fs::remove_file(file).unwrap();
    assert_refused(target.sink(json!({})).open(&stream("a"), Epoch(1)).await, "restore the `_deltatap` folder");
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
