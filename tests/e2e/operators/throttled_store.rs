//! A checkpoint in a store that allows one write a second to each name, as Google Cloud Storage and R2 do.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    http::{Method, StatusCode, Uri},
};
use deltatap_synth::Features;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::endpoint::Endpoint;
use crate::project::Project;

/// Starts a server with as much of S3 as a checkpoint needs. Returns the `checkpoint_storage` that reaches it.
async fn throttled_store(refusal: StatusCode) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let objects = Arc::new(Mutex::new(HashMap::<String, (Instant, Bytes)>::new()));
    let answer = async move |method: Method, uri: Uri, body: Bytes| {
        let mut objects = objects.lock().unwrap();
        let (status, reply) = match (method, objects.get_mut(uri.path())) {
            // A refused write counts too, so that quick retries cannot get through by luck.
            (Method::PUT, Some((tried, _))) if tried.elapsed() < Duration::from_secs(1) => {
                *tried = Instant::now();
                (refusal, Bytes::new())
            }
            (Method::PUT, _) => {
                objects.insert(uri.path().into(), (Instant::now(), body));
                (StatusCode::OK, Bytes::new())
            }
            (_, Some((_, stored))) => (StatusCode::OK, stored.clone()),
            _ if uri.query().is_some() => (StatusCode::OK, "<ListBucketResult></ListBucketResult>".into()),
            _ => (StatusCode::NOT_FOUND, Bytes::new()),
        };
        (status, [("etag", "\"1\"")], reply)
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    json!({
        "endpoint": endpoint, "allow_http": "true", "region": "us-east-1",
        "access_key_id": "test-key", "secret_access_key": "test-secret",
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_flow_once_each_and_a_reset_works() {
    let with = async |refusal| {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
        let endpoint = Endpoint::start(usize::MAX, StatusCode::GONE).await;
        orders.append(5).unwrap();
        project.pipeline(json!({
            "checkpoint": "s3://state/orders", "checkpoint_storage": throttled_store(refusal).await,
            "sinks": {"hook": endpoint.sink(2)},
        }));
        let output = project.once().await.succeeds();
        assert!(!output.stderr.contains("keep trying"), "{}", output.stderr);
        assert_eq!(endpoint.ids(), [1, 2, 3, 4, 5]);
        project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    };
    tokio::join!(with(StatusCode::TOO_MANY_REQUESTS), with(StatusCode::SERVICE_UNAVAILABLE));
}
