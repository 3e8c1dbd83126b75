//! Servers that misbehave, and ways in other than signed URLs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Json, extract::Request, http::StatusCode, response::IntoResponse};
use deltatap_core::{Context, ErrorKind, Start};
use deltatap_storage::{Location, StorageOptions};
use deltatap_synth::{Features, Orders};
use deltatap_testkit::{
    proxy::{Counts, Faults, Proxy, Rate},
    services::{Bucket, s3},
};
use object_store::ObjectStoreExt;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::io::InspectReader;

use crate::{
    rig::{Follower, Route, relay, serve},
    table::{Table, ids_only},
};

#[tokio::test]
async fn expired_urls_are_renewed_once_for_all_files_at_the_pinned_version() {
    for expire_with_400 in [false, true] {
        let mut table = Table::of_ids(&[&[1], &[2], &[3]]);
        let server = serve(table.path(), true).await;
        let proxy = Proxy::start(&server.profile(), 1).await;
        let mut follower = Follower::shared(&proxy.profile(), json!({}));
        follower.begin(Start::Snapshot).await.unwrap();
        let plan = follower.plan().await.unwrap().unwrap();
        proxy.set(Faults { expire_with_400, ..Default::default() });
        proxy.expire_issued_urls();
        table.append(&[4]);
        assert_eq!(follower.take(plan).await.unwrap(), ["1 insert 3", "2 insert 3", "3 insert 3"]);
        assert_eq!((proxy.counts().queries, proxy.counts().files_with_authorization), (2, 0));

        proxy.set(Faults { expire_urls: Rate::Always, expire_with_400, ..Default::default() });
        let error = follower.catch_up().await.unwrap_err();
        assert_eq!((error.kind(), follower.version()), (ErrorKind::Unauthorized, Some(3)));
        assert!(!format!("{error:?}").contains("http://"), "{error:?}");
    }
}

#[tokio::test]
async fn passing_faults_lose_and_repeat_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut orders = Orders::create(folder.path(), Features { change_feed: false, deletion_vectors: true }, 5).unwrap();
    (0..12).for_each(|_| orders.random_step(10).unwrap());
    let server = serve(folder.path(), true).await;
    let proxy = Proxy::start(&server.profile(), 7).await;
    let mut follower = Follower::shared(&proxy.profile(), json!({}));
    follower.part_bytes = 3000;
    for start in [Start::Snapshot, Start::Version(0)] {
        let wanted = Follower::open(Route::Direct, folder.path()).await.from(start).await.unwrap();
        proxy.set(Faults { shuffle: Rate::Always, cut_at_line_end: Rate::Next(1), ..Faults::passing(0.03) });
        assert_eq!(follower.from(start).await.unwrap(), wanted);
    }
    assert!(proxy.counts().cut_replies > 0);
}

#[tokio::test]
async fn a_file_server_that_falls_silent_is_left_at_the_idle_timeout_and_asked_again() {
    let table = Table::of_ids(&[&[1]]);
    let server = serve(table.path(), true).await;
    let proxy = Proxy::start(&server.profile(), 1).await;
    proxy.set(Faults { hang_files: Rate::Next(1), ..Default::default() });
    let mut follower = Follower::shared(&proxy.profile(), json!({}));
    let hurry_the_clock = async {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            if let Counts { files: 1, hung: 1, .. } = proxy.counts() {
                tokio::time::pause();
                tokio::time::advance(deltatap_net::IDLE_TIMEOUT / 4).await;
                tokio::time::resume();
            }
        }
    };
    tokio::select! {
        rows = follower.from(Start::Snapshot) => assert_eq!(rows.unwrap(), ["1 insert 1"]),
        _ = tokio::time::timeout(deltatap_net::IDLE_TIMEOUT * 3, hurry_the_clock) => panic!("it is still waiting"),
    }
    assert_eq!(proxy.counts().hung, 1);
}

/// A table of two rows, and a copy of it in S3.
async fn table_in_a_bucket() -> (Table, Bucket) {
    let table = Table::of_ids(&[&[1], &[2]]);
    let bucket = s3();
    let storage: StorageOptions = serde_json::from_value(bucket.storage.clone()).unwrap();
    let location = Location::open(&bucket.url, &storage, &Context::default()).unwrap();
    let commits = (0..3).map(|version| format!("_delta_log/{version:020}.json"));
    for name in commits.chain(["00001.parquet".into(), "00002.parquet".into()]) {
        let bytes = std::fs::read(table.path().join(&name)).unwrap();
        location.store().put(location.join(&name).unwrap().prefix(), bytes.into()).await.unwrap();
    }
    (table, bucket)
}

/// Passes connections on to `endpoint` unchanged, so that signatures hold. Returns the new endpoint.
async fn count_requests(endpoint: &str, requests: Arc<AtomicU32>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = endpoint.replace("http://", "");
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let requests = requests.clone();
            let mut server = TcpStream::connect(&server).await.unwrap();
            let mut client = InspectReader::new(client, move |bytes: &[u8]| {
                requests.fetch_add(String::from_utf8_lossy(bytes).matches(" HTTP/1.1\r\n").count() as u32, Relaxed);
            });
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    endpoint
}

#[tokio::test]
#[ignore = "needs an S3 server: run tests/run"]
async fn polling_an_idle_table_in_a_bucket_costs_one_request() {
    let (_, Bucket { url, mut storage }) = table_in_a_bucket().await;
    let requests = Arc::<AtomicU32>::default();
    storage["endpoint"] = count_requests(storage["endpoint"].as_str().unwrap(), requests.clone()).await.into();
    let mut follower = Follower::direct(json!({"table": url, "storage": storage}));
    assert_eq!(follower.from(Start::Snapshot).await.unwrap().len(), 2);
    for _ in 0..5 {
        requests.store(0, Relaxed);
        assert!(follower.plan().await.unwrap().is_none());
        assert_eq!(requests.load(Relaxed), 1);
    }
}

#[tokio::test]
#[ignore = "needs an S3 server: run tests/run"]
async fn a_table_shared_as_a_directory_is_read_with_credentials_that_are_renewed() {
    let (table, bucket) = table_in_a_bucket().await;
    let setting = |suffix| bucket.storage.as_object().unwrap().iter().find(|(key, _)| key.ends_with(suffix)).unwrap().1;
    let keys = json!({"accessKeyId": setting("key_id"), "secretAccessKey": setting("access_key"), "sessionToken": ""});
    let grants = Arc::new(AtomicU32::new(0));
    let url = bucket.url.clone();
    let granted = grants.clone();
    let provider = move |request: &mut Request| {
        Some(match request.uri().path().rsplit('/').next().unwrap() {
            "metadata" => {
                let mut line = ids_only(true);
                line["metaData"]["location"] = url.as_str().into();
                ([("delta-table-version", "2")], format!("{}\n{line}\n", json!({"protocol": {}}))).into_response()
            }
            "tables" => Json(json!({"items": [{"share": "a", "schema": "b", "name": "c", "accessModes": ["dir"]}]}))
                .into_response(),
            "temporary-table-credentials" => {
                let expires = if granted.fetch_add(1, Relaxed) == 0 { 0 } else { i64::MAX };
                Json(json!({"credentials": {"location": url, "expirationTime": expires, "awsTempCredentials": keys}}))
                    .into_response()
            }
            _ => StatusCode::FORBIDDEN.into_response(),
        })
    };
    let server = serve(table.path(), true).await;
    let options = json!({"storage": {"endpoint": setting("endpoint")}});
    let mut follower = Follower::shared(&relay(&server.profile(), provider).await, options);
    assert_eq!(follower.from(Start::Version(0)).await.unwrap(), ["1 insert 1", "2 insert 2"]);
    assert_eq!(grants.load(Relaxed), 2);
}
