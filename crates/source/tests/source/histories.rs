//! What each kind of commit yields.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Builder, MapBuilder, StringArray, StringBuilder};
use axum::{http::StatusCode, response::IntoResponse};
use deltatap_core::{ChangeType, Start};
use deltatap_synth::{Features, Orders};
use serde_json::json;

use crate::{
    rig::{Follower, ROUTES, Route, read, relay, serve, sorted},
    table::{Table, add, field, ids_only, longs, masked, metadata, remove, with},
};

fn expected(orders: &Orders, has_feed: bool) -> Vec<String> {
    sorted(orders.changes().iter().map(|change| {
        let plain = if change.kind.retracts() { ChangeType::Delete } else { ChangeType::Insert };
        let kind = if has_feed { change.kind } else { plain };
        format!("{} {} {} {}", change.order.id, change.order.amount(), kind.as_str(), change.version)
    }))
}

#[tokio::test]
async fn random_histories_give_their_changes_and_every_part_replays() {
    for seed in 0..8 {
        let folder = tempfile::tempdir().unwrap();
        let features = Features { change_feed: seed % 2 == 0, deletion_vectors: seed % 4 > 1 };
        let mut orders = Orders::create(folder.path(), features, seed).unwrap();
        (0..25).for_each(|_| orders.random_step(12).unwrap());
        for route in ROUTES {
            let mut follower = Follower::open(route, folder.path()).await;
            follower.columns = vec!["id", "amount"];
            follower.part_bytes = 4000 << seed;
            follower.begin(Start::Version(0)).await.unwrap();
            let mut rows = Vec::new();
            while let Some(plan) = follower.plan().await.unwrap() {
                for part in plan.parts {
                    let mut again =
                        follower.plan_to(orders.version(), Some(&part.cursor)).await.unwrap().unwrap().parts;
                    assert_eq!((again.len(), &again[0].cursor), (1, &part.cursor));
                    let first = read(part.rows).await.unwrap();
                    assert_eq!(first, read(again.remove(0).rows).await.unwrap());
                    rows.extend(first);
                    follower.cursor = Some(part.cursor);
                }
            }
            assert!(rows.iter().map(|row| row.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).is_sorted());
            assert_eq!(sorted(rows), expected(&orders, features.change_feed), "seed {seed}, {route:?}");
        }
    }
}

#[tokio::test]
async fn a_share_with_history_but_no_feed_gives_differences() {
    let folder = tempfile::tempdir().unwrap();
    let mut orders = Orders::create(folder.path(), Features::CHANGE_FEED, 1).unwrap();
    (0..15).for_each(|_| orders.random_edit(8).unwrap());
    let server = serve(folder.path(), true).await;
    let refuse = |request: &mut axum::extract::Request| {
        request.uri().path().ends_with("/changes").then(|| StatusCode::BAD_REQUEST.into_response())
    };
    let mut follower = Follower::shared(&relay(&server.profile(), refuse).await, json!({}));
    follower.columns = vec!["id", "amount"];
    assert_eq!(follower.from(Start::Version(0)).await.unwrap(), expected(&orders, false));
}

#[tokio::test]
async fn a_feed_that_is_off_then_on_then_off_leaves_no_gap() {
    let mut table = Table::new(ids_only(false));
    let first = table.append(&[1, 2, 2, 2]);
    let second = table.ids(&[1, 2, 3]);
    let third = table.ids(&[1, 2, 4]);
    let fourth = table.ids(&[1, 4]);
    table.commit([remove(&first), add(&second)]);
    table.commit([ids_only(true)]);
    let kinds = Arc::new(StringArray::from(vec!["update_preimage", "update_postimage"]));
    let feed = table.file([("id", longs(&[3, 4])), ("_change_type", kinds)]);
    table.commit([remove(&second), add(&third), json!({"cdc": feed})]);
    table.commit([ids_only(false), remove(&third), add(&fourth)]);
    for route in ROUTES {
        let rows = Follower::open(route, table.path()).await.from(Start::Version(2)).await.unwrap();
        let wanted =
            ["2 delete 2", "2 delete 2", "2 delete 5", "3 insert 2", "3 update_preimage 4", "4 update_postimage 4"];
        assert_eq!(rows, wanted, "{route:?}");
    }
}

#[tokio::test]
async fn a_difference_compares_columns_that_are_not_in_use_even_maps() {
    let tags = |values: [i64; 2]| {
        let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
        for value in values {
            maps.keys().append_value("k");
            maps.values().append_value(value);
            maps.append(true).unwrap();
        }
        Arc::new(maps.finish()) as ArrayRef
    };
    let map = json!({"type": "map", "keyType": "string", "valueType": "long", "valueContainsNull": true});
    let mut table = Table::new(metadata(&[field("id", "long"), field("tags", map)], json!({})));
    let [old, new] = [[7, 8], [7, 9]].map(|values| table.file([("id", longs(&[1, 2])), ("tags", tags(values))]));
    table.commit([add(&old)]);
    table.commit([remove(&old), add(&new)]);
    let mut follower = Follower::open(Route::Direct, table.path()).await;
    assert_eq!(follower.from(Start::Version(2)).await.unwrap(), ["2 {k: 8} delete 2", "2 {k: 9} insert 2"]);
    follower.columns = vec!["id"];
    assert_eq!(follower.from(Start::Version(2)).await.unwrap(), ["2 delete 2", "2 insert 2"]);
}

#[tokio::test]
async fn an_empty_merge_yields_nothing_and_the_cursor_passes_it() {
    let mut table = Table::of_ids(&[]);
    let old = table.append(&[1]);
    let new = table.ids(&[1]);
    let metrics = json!({"numTargetRowsInserted": "0", "numTargetRowsUpdated": "0", "numTargetRowsDeleted": "0"});
    table.commit([json!({"commitInfo": {"operation": "MERGE", "operationMetrics": metrics}}), remove(&old), add(&new)]);
    for route in ROUTES {
        let mut follower = Follower::open(route, table.path()).await;
        assert_eq!(follower.from(Start::Version(2)).await.unwrap(), [""; 0]);
        assert_eq!(follower.version(), Some(2));
    }
}

#[tokio::test]
async fn deletion_vectors_give_each_versions_own_deletes_and_restores() {
    for feed in [true, false] {
        let mut table = Table::with_features(&["deletionVectors"], ids_only(feed));
        let file = table.append(&[10, 11, 12, 13]);
        let states = [file.clone(), masked(&file, [0]), masked(&file, [0, 1]), masked(&file, [1, 2])];
        states.windows(2).for_each(|pair| table.commit([add(&pair[1]), remove(&pair[0])]));
        table.commit([remove(&states[3])]);
        for route in ROUTES {
            let rows = Follower::open(route, table.path()).await.from(Start::Version(2)).await.unwrap();
            let wanted = ["10 delete 2", "10 delete 5", "10 insert 4", "11 delete 3", "12 delete 4", "13 delete 5"];
            assert_eq!(rows, wanted, "{route:?}");
        }
    }
}

#[tokio::test]
async fn a_remove_without_size_or_partition_values_still_gives_whole_rows() {
    let mut definition = metadata(&[field("id", "long"), field("day", "date")], json!({}));
    definition["metaData"]["partitionColumns"] = json!(["day"]);
    let mut table = Table::new(definition);
    let file = with(table.ids(&[1]), "partitionValues", json!({"day": "2026-01-31"}));
    table.commit([add(&file)]);
    table.commit([json!({"remove": {"path": file["path"], "dataChange": true}})]);
    for route in ROUTES {
        let rows = Follower::open(route, table.path()).await.from(Start::Version(2)).await.unwrap();
        assert_eq!(rows, ["1 2026-01-31 delete 2"], "{route:?}");
    }
}

#[tokio::test]
async fn one_part_covers_a_backlog_longer_than_one_request() {
    let mut table = Table::of_ids(&[]);
    (1..=230).for_each(|id| drop(table.append(&[id])));
    let mut follower = Follower::open(Route::Shared, table.path()).await;
    follower.begin(Start::Version(0)).await.unwrap();
    let mut parts = follower.plan().await.unwrap().unwrap().parts;
    assert_eq!(parts.len(), 1);
    let wanted: Vec<_> = (1..=230).map(|id| format!("{id} insert {id}")).collect();
    assert_eq!(read(parts.remove(0).rows).await.unwrap(), wanted);
}
