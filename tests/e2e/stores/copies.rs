//! The lake sinks on a store that mishandles copies or conditions.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use deltatap_synth::Features;
use deltatap_testkit::{gcs, services::Bucket};
use serde_json::json;
use tokio::net::TcpListener;

use super::download;
use crate::{
    lake::read_with,
    model::{self, json_row, sorted},
    project::{Project, eventually},
};

/// How the proxy in front of the emulator misbehaves, and what it has seen.
#[derive(Default)]
struct StoreProxy {
    /// What to answer to a copy, in place of making it.
    copy_reply: Option<StatusCode>,
    false_replies: usize,
    ignores_conditions: bool,
    /// The name in each write that succeeded.
    written: Vec<String>,
}

async fn bucket_behind(proxy: &Arc<Mutex<StoreProxy>>) -> Bucket {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bucket = gcs::bucket_at(&format!("http://{}", listener.local_addr().unwrap()));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(pass_on).with_state((proxy.clone(), client))).into_future(),
    );
    bucket
}

async fn pass_on(
    State((proxy, client)): State<(Arc<Mutex<StoreProxy>>, reqwest::Client)>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let is_write = head.method == Method::PUT;
    if is_write {
        let mut proxy = proxy.lock().unwrap();
        if let Some(status) = proxy.copy_reply.filter(|_| head.headers.contains_key("x-goog-copy-source")) {
            proxy.false_replies += 1;
            return status.into_response();
        }
        if proxy.ignores_conditions {
            head.headers.remove("x-goog-if-generation-match");
        }
    }
    head.headers.remove("host");
    let request = client.request(head.method, format!("{}{}", gcs::endpoint(), head.uri)).headers(head.headers);
    let reply = request.body(to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
    if is_write && reply.status().is_success() {
        proxy.lock().unwrap().written.push(head.uri.path().into());
    }
    axum::http::Response::from(reply).into_response()
}

fn into_files(project: &Project, bucket: &Bucket) {
    let path = format!("{}/files", bucket.url);
    let sink = json!({"type": "parquet", "path": path, "storage": bucket.storage, "batch": {"every": "1ms"}});
    project.pipeline(json!({"sinks": {"files": sink}}));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the GCS emulator: run tests/run"]
async fn a_staged_file_is_kept_until_gcs_shows_its_copy() {
    for false_reply in [StatusCode::NOT_FOUND, StatusCode::OK] {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 42).await;
        orders.append(20).unwrap();
        let proxy = Arc::new(Mutex::new(StoreProxy { copy_reply: Some(false_reply), ..StoreProxy::default() }));
        let bucket = bucket_behind(&proxy).await;
        into_files(&project, &bucket);
        let running = project.follow();
        // Wait for several tries. Before the later ones the stream has opened again, and has tidied up its staged
        // files.
        eventually(async || proxy.lock().unwrap().false_replies >= 3 || running.stderr().contains("committed")).await;
        let log = running.stop("KILL").await.stderr;
        assert!(log.contains("did not appear") && !log.contains("committed"), "{log}");

        proxy.lock().unwrap().copy_reply = None;
        project.once().await.succeeds();
        download(&bucket, "files", &project).await;
        assert_eq!(sorted(read_with("glob", &project, "files").await.iter().map(json_row)), model::rows(&orders));
    }
}

/// Google Cloud Storage allows only one write a second to each name.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the GCS emulator: run tests/run"]
async fn the_parquet_sink_writes_no_name_on_gcs_twice() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 43).await;
    let proxy = Arc::default();
    into_files(&project, &bucket_behind(&proxy).await);
    for _ in 0..4 {
        orders.append(5).unwrap();
        project.once().await.succeeds();
    }
    let written = &proxy.lock().unwrap().written;
    assert!(written.len() >= 12 && HashSet::<&String>::from_iter(written).len() == written.len(), "{written:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the GCS emulator: run tests/run"]
async fn a_gcs_lookalike_that_ignores_conditions_is_refused() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 45).await;
    orders.append(5).unwrap();
    let bucket =
        bucket_behind(&Arc::new(Mutex::new(StoreProxy { ignores_conditions: true, ..StoreProxy::default() }))).await;
    for kind in ["parquet", "delta"] {
        let sink = json!({"type": kind, "path": format!("{}/{kind}", bucket.url), "storage": bucket.storage});
        project.pipeline(json!({"sinks": {kind: sink}}));
        project.once().await.ends(2, &["conditional writes"]);
    }
}
