//! Servers whose answers come from a cache or a replica that is behind, or that ignore the version asked for.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use deltatap_synth::Features;
use serde_json::json;

use super::{
    mirror, mirrored,
    relay::{RelayedReply, RelayedRequest, refusal, relay, relay_both_ways},
};
use crate::{
    model,
    project::{ORDERS, Project},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_version_that_a_stale_cache_leaves_out_is_asked_for_again() {
    let reference = "Provided Start version(3) for reading change data is invalid. Start version cannot be greater \
                     than the latest version of the table(2).";
    for words in [reference, "no such version"] {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
        mirror(&project, &json!({}));
        orders.append(5).unwrap();
        project.once().await.succeeds();
        orders.append(5).and_then(|()| orders.update(3)).unwrap();

        // The cache ends at version 2 until it has refused version 3 a few times.
        let refusals = Arc::new(AtomicU32::new(0));
        let counted = refusals.clone();
        relay(&project, move |call| {
            let (first, last) = call.range().filter(|_| counted.load(Relaxed) < 4)?;
            if first > 2 {
                counted.fetch_add(1, Relaxed);
                return Some(refusal(400, "INVALID_PARAMETER_VALUE", words));
            }
            call.parameters["endingVersion"] = last.min(2).into();
            None
        })
        .await;
        project.once().await.succeeds();
        assert_eq!(mirrored(&project).await, model::rows(&orders));
        assert_eq!(refusals.load(Relaxed), 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_that_really_are_empty_are_passed() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    mirror(&project, &json!({}));
    orders.append(5).unwrap();
    project.once().await.succeeds();
    (0..3).for_each(|_| orders.compact().unwrap());
    project.once().await.succeeds();
    let status = project.run(&["status", "p.yaml", "--format", "json"]).await.succeeds().json_lines();
    assert_eq!(status[0]["version"], 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_ignores_the_version_of_a_metadata_request_gives_no_false_schema() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    orders.append(5).unwrap();
    let earlier = model::rows(&orders);
    mirror(&project, &json!({}));
    project.once().await.succeeds();
    orders.add_column().and_then(|()| orders.replace()).unwrap();
    relay(&project, |call| {
        if call.endpoint() == "metadata" {
            call.parameters.remove("version");
        }
        None
    })
    .await;

    let read = project.run(&["read", ORDERS, "--version", "1", "--format", "json"]).await.succeeds();
    assert!(!read.stdout.contains("extra_1"));
    assert_eq!(model::sorted(read.json_lines().iter().map(model::json_row)), earlier);
    project.once().await.succeeds();
    assert_eq!(mirrored(&project).await, model::rows(&orders));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_opens_a_range_with_its_latest_metadata_gives_no_false_schema() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    project.pipeline(
        json!({"source": {"start": {"version": 0}}, "sinks": {"screen": {"type": "console", "format": "json"}}}),
    );
    orders.append(2).and_then(|()| orders.add_column()).and_then(|()| orders.append(2)).unwrap();
    relay(&project, |call| call.parameters.remove("includeHistoricalMetadata").and(None)).await;
    let rows = project.once().await.succeeds().json_lines();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get("extra_1").is_some())), [false, false, true, true]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_ends_early_is_noticed_without_a_closing_line() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    (0..3).for_each(|_| orders.append(2).unwrap());
    let as_an_older_server = |call: &mut RelayedRequest| {
        call.headers.remove("delta-sharing-capabilities");
        call.parameters.remove("includeRefreshToken").and(None)
    };
    let listings = AtomicU32::new(0);
    let cut_the_first_listing = move |answer: &mut RelayedReply| {
        answer.is_streamed = true;
        if answer.body.contains(r#"{"file":"#) && listings.fetch_add(1, Relaxed) == 0 {
            answer.body = answer.body.split_inclusive('\n').take(3).collect();
        }
    };
    relay_both_ways(&project, as_an_older_server, cut_the_first_listing).await;
    let rows = project.run(&["read", ORDERS, "--format", "json"]).await.succeeds().json_lines();
    assert_eq!(model::sorted(rows.iter().map(model::json_row)), model::rows(&orders));
}
