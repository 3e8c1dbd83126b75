//! The lag that the status page and the metrics show.

use axum::http::StatusCode;
use deltatap_synth::Features;
use serde_json::json;

use super::endpoint::Endpoint;
use crate::{
    monitor::MonitoredRun,
    project::{Project, eventually},
};

#[tokio::test(flavor = "multi_thread")]
async fn versions_that_wait_for_the_next_batch_count_as_lag() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    orders.append(5).unwrap();
    project.pipeline(json!({"sinks": {"files": {"type": "parquet", "path": "out", "batch": {"every": "1h"}}}}));
    let monitored = MonitoredRun::start(&project, &[]).await;
    monitored.catches_up().await;
    (0..25).for_each(|_| orders.append(1).unwrap());
    eventually(async || monitored.metric(&["deltatap_lag_versions"]).await == 25.0).await;
    assert!(monitored.text("/").await.contains("25 versions, "));
    assert!(monitored.metric(&["deltatap_lag_seconds"]).await > 0.0);
    assert_eq!(monitored.metric(&["deltatap_batch_interval_seconds"]).await, 3600.0);
    assert_eq!(monitored.metric(&["deltatap_rows_total"]).await, 5.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_that_come_during_a_slow_batch_count_as_lag() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    let endpoint = Endpoint::start(1, StatusCode::TOO_MANY_REQUESTS).await;
    project.pipeline(json!({"sinks": {"hook": endpoint.sink(1)}}));
    let monitored = MonitoredRun::start(&project, &[]).await;
    monitored.catches_up().await;
    orders.append(2).unwrap();
    monitored.running.logs("answered 429").await;
    (0..3).for_each(|_| orders.append(1).unwrap());
    eventually(async || monitored.metric(&["deltatap_lag_versions"]).await == 4.0).await;
    // A retry opens the stream again, which would also find the new versions. So check that there was none.
    assert_eq!(monitored.metric(&["deltatap_retries_total"]).await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shard_says_how_many_there_should_be() {
    let (project, _orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    project.pipeline(json!({"name": "shop", "sinks": {"screen": {"type": "console"}}}));
    for shard in 0..2 {
        let monitored = MonitoredRun::start(&project, &["--shard", &format!("{shard}/2")]).await;
        let series = format!(r#"deltatap_shards{{pipeline="shop",shard="{shard}"}}"#);
        assert_eq!(monitored.metric(&[&series]).await, 2.0);
    }
}
