//! Servers that refuse some requests, or fail on them.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::response::{IntoResponse, Response};
use chrono::{DateTime, SecondsFormat, Utc};
use deltatap_synth::Features;
use serde_json::json;

use super::{
    mirror, mirrored,
    relay::{RelayedRequest, refusal, relay},
};
use crate::{
    model,
    project::{ORDERS, Project, eventually},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_range_that_the_server_fails_on_shrinks_and_grows_back() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    (0..150).for_each(|_| orders.append(1).unwrap());
    let answered = Arc::new(Mutex::new(Vec::new()));
    let lengths = answered.clone();
    relay(&project, move |call| {
        let (first, last) = call.range()?;
        if first < 30 && last - first >= 10 {
            return Some(refusal(503, "TEMPORARILY_UNAVAILABLE", "the request timed out"));
        }
        lengths.lock().unwrap().push(last - first + 1);
        None
    })
    .await;
    let changes = project.run(&["changes", ORDERS, "--from", "0", "--format", "json"]).await.succeeds().json_lines();
    assert_eq!(model::sorted(changes.iter().map(model::json_change)), model::changes(&orders, 0));
    assert!(answered.lock().unwrap().iter().any(|length| *length > 20), "{answered:?}");
}

fn invites_asynchronous(call: &RelayedRequest) -> bool {
    let capabilities = call.headers.get("delta-sharing-capabilities");
    capabilities.is_some_and(|header| header.to_str().unwrap().contains("asyncquery=true"))
}

fn pending(id: usize, capabilities: &'static str) -> Response {
    let status = json!({"queryStatus": {"queryId": id.to_string(), "status": "pending"}});
    ([("delta-sharing-capabilities", capabilities)], format!("{status}\n")).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_needs_asynchronous_queries_is_asked_for_them() {
    for words in ["this table needs asyncquery=true", "the request is not allowed"] {
        let (project, mut orders) =
            Project::with_orders(Features { change_feed: false, deletion_vectors: false }, 2).await;
        let queries = Mutex::new(Vec::<RelayedRequest>::new());
        relay(&project, move |call| {
            let mut queries = queries.lock().unwrap();
            if call.endpoint() == "query" && !invites_asynchronous(call) {
                return Some(refusal(400, "INVALID_PARAMETER_VALUE", words));
            }
            if call.endpoint() == "query" {
                assert!(call.parameters.contains_key("idempotencyKey"));
                queries.push(call.clone());
                return Some(pending(queries.len() - 1, "asyncquery=true"));
            }
            if call.path.contains("/queries/") {
                *call = queries[call.endpoint().parse::<usize>().unwrap()].clone();
            }
            None
        })
        .await;
        mirror(&project, &json!({}));
        for _ in 0..2 {
            orders.append(5).and_then(|()| orders.update(2)).unwrap();
            project.once().await.succeeds();
            assert_eq!(mirrored(&project).await, model::rows(&orders));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn check_foresees_a_server_that_cannot_list_changes_and_offers_snapshots() {
    let too_new = (400, "UNSUPPORTED_OPERATION", "Delta protocol version (3,7) is too new");
    for (status, code, words) in [too_new, (500, "INTERNAL_ERROR", "")] {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
        orders.append(5).unwrap();
        relay(&project, move |call| {
            // Like the reference server, answer "pending" without confirming the capability. The client must not poll
            // then, because that server would answer with the latest snapshot.
            assert!(!call.path.contains("/queries/"), "an asynchronous query that was not echoed was polled");
            if invites_asynchronous(call) {
                return Some(pending(0, "responseformat=parquet"));
            }
            call.range().map(|_| refusal(status, code, words))
        })
        .await;
        mirror(&project, &json!({}));
        project.run(&["check", "p.yaml"]).await.ends(1, &[code, words, "`follow: snapshots`"]);
        if status == 400 {
            project.once().await.succeeds();
            orders.append(1).unwrap();
            project.once().await.ends(1, &[words, "`follow: snapshots`"]);
        }

        mirror(&project, &json!({"follow": "snapshots"}));
        project.run(&["check", "p.yaml"]).await.succeeds();
        let running = project.follow();
        eventually(async || mirrored(&project).await == model::rows(&orders)).await;
        running.stop("TERM").await.succeeds();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_time_of_any_commit_can_be_read_from_a_server_that_skips_it_and_lists_no_changes() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    let mut rows = vec![Vec::new()];
    for _ in 0..2 {
        orders.append(3).unwrap();
        rows.push(model::rows(&orders));
    }
    let time_of = |version: usize| DateTime::<Utc>::from_timestamp(1_700_000_000 + 60 * version as i64, 0).unwrap();
    for version in 0..3 {
        let commit = fs::File::open(orders.path().join(format!("_delta_log/{version:020}.json"))).unwrap();
        commit.set_modified(time_of(version).into()).unwrap();
    }
    // As the reference server does for a table with reader features.
    relay(&project, move |call| {
        if call.range().is_some() {
            return Some(refusal(400, "UNSUPPORTED_OPERATION", "too new"));
        }
        let asked: DateTime<Utc> = call.parameters.get("startingTimestamp")?.as_str()?.parse().unwrap();
        Some(match (0..3).find(|version| time_of(*version) > asked) {
            Some(version) => [("delta-table-version", version)].into_response(),
            None => refusal(400, "MALFORMED_REQUEST", "Cannot load table version 3"),
        })
    })
    .await;
    for version in [2, 1] {
        let time = time_of(version).to_rfc3339_opts(SecondsFormat::Millis, true);
        let read = project.run(&["read", ORDERS, "--timestamp", &time, "--format", "json"]).await.succeeds();
        assert_eq!(model::sorted(read.json_lines().iter().map(model::json_row)), rows[version]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_profile_value_without_quotes_is_named_by_its_key() {
    let project = Project::new();
    let profile = "{\n  \"shareCredentialsVersion\": 1,\n  \"endpoint\": http://127.0.0.1:1/s3cret,\n  \"bearerToken\": \"s3cret\"\n}";
    project.write("config.share", profile);
    let refused = project.run(&["ls", "config.share"]).await.ends(2, &["line 3", "`endpoint` needs quotes"]);
    assert!(!refused.stderr.contains("unchanged") && !refused.stderr.contains("s3cret"), "{}", refused.stderr);
}
