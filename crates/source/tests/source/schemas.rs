//! Schemas that change while they are followed.

use std::sync::Arc;

use arrow::array::{Int32Array, StringArray};
use deltatap_core::{ErrorKind, Start};
use serde_json::json;

use crate::{
    rig::{Follower, ROUTES, Route},
    table::{Table, add, field, longs, mapped, metadata, remove, structure},
};

#[tokio::test]
async fn a_commit_that_widens_and_adds_columns_and_changes_rows_comes_out_right() {
    let mut table = Table::new(metadata(&[field("id", "integer")], json!({})));
    let old = table.file([("id", Arc::new(Int32Array::from(vec![1, 2])))]);
    table.commit([add(&old)]);
    let new = table.file([("id", longs(&[1, 2])), ("note", Arc::new(StringArray::from(vec![None, Some("x")])))]);
    table.commit([metadata(&[field("id", "long"), field("note", "string")], json!({})), remove(&old), add(&new)]);
    for route in ROUTES {
        let rows = Follower::open(route, table.path()).await.from(Start::Version(0)).await.unwrap();
        assert_eq!(rows, ["1 insert 1", "2 NULL delete 2", "2 insert 1", "2 x insert 2"], "{route:?}");
    }
}

#[tokio::test]
async fn other_changes_stop_only_the_streams_that_use_the_column() {
    let address = |fields: &[_]| mapped("place", structure(fields), 2);
    let city = mapped("city", "string", 3);
    for (after, fault) in [
        (vec![address(&[city.clone(), mapped("zip", "long", 4)])], None),
        (vec![], Some("`place` was dropped")),
        (vec![mapped("site", structure(std::slice::from_ref(&city)), 2)], Some("renamed to `site`")),
        (vec![address(&[mapped("city", "string", 4)])], Some("`place.city` was dropped and added again")),
        (vec![address(&[mapped("city", "long", 3)])], Some("`place.city` changed from string to long")),
    ] {
        let define = |rest: &[_]| {
            metadata(&[&[mapped("id", "long", 1)], rest].concat(), json!({"delta.columnMapping.mode": "name"}))
        };
        let mut table = Table::with_features(&["columnMapping"], define(&[address(std::slice::from_ref(&city))]));
        let file = table.file([("col-1", longs(&[7]))]);
        table.commit([define(&after), add(&file)]);
        for route in [Route::Direct, Route::Shared] {
            let mut follower = Follower::open(route, table.path()).await;
            let outcome = follower.from(Start::Version(0)).await;
            let Some(fault) = fault else {
                assert_eq!(outcome.unwrap(), ["7 NULL insert 1"]);
                continue;
            };
            let error = outcome.unwrap_err();
            assert!(error.to_string().contains(fault) && error.kind() == ErrorKind::Failed, "{error}");
            follower.columns = vec!["id"];
            assert_eq!(follower.catch_up().await.unwrap(), ["7 insert 1"]);
        }
    }
}
