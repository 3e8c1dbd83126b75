//! `CREATE OR REPLACE TABLE` gives a table a new id, but its history goes on. A stream treats that as an overwrite.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use deltatap_synth::Features;
use serde_json::{Value, json};

use super::{
    both_sources,
    handwritten::{Handwritten, field, metadata, metadata_of},
    mirror, mirror_with, mirrored, mirrored_json,
};
use crate::{
    model::{self, json_change, sorted},
    project::{Project, eventually, merge},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_table_is_followed_while_running_and_across_a_restart() {
    for (source, change_feed) in both_sources().into_iter().zip([true, false]) {
        let (project, mut orders) = Project::with_orders(Features { change_feed, deletion_vectors: false }, 1).await;
        mirror(&project, &source);
        orders.append(10).unwrap();
        project.once().await.succeeds();
        orders.replace().and_then(|()| orders.update(2)).and_then(|()| orders.replace()).unwrap();
        for command in ["check", "status", "verify"] {
            project.run(&[command, "p.yaml"]).await.succeeds();
        }
        let running = project.follow();
        eventually(async || mirrored(&project).await == model::rows(&orders)).await;
        orders.replace().and_then(|()| orders.append(1)).unwrap();
        eventually(async || mirrored(&project).await == model::rows(&orders)).await;
        running.stop("TERM").await.succeeds();
        project.run(&["verify", "p.yaml"]).await.succeeds();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_that_start_before_a_replacement_include_it() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    orders.append(4).and_then(|()| orders.replace()).and_then(|()| orders.update(1)).unwrap();
    for (source, first) in both_sources().iter().flat_map(|source| [(source, 0), (source, 2)]) {
        let arguments =
            ["changes", source["table"].as_str().unwrap(), "--from", &first.to_string(), "--format", "json"];
        let changes = project.run(&arguments).await.succeeds().json_lines();
        assert_eq!(sorted(changes.iter().map(json_change)), model::changes(&orders, first));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_still_known_under_its_former_name_after_a_replacement() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let feed = json!({"type": "delta", "path": "feed", "mode": "changes"});
    project.pipeline(json!({"source": {"start": {"version": 0}}, "sinks": {"old": feed}}));
    orders.append(4).unwrap();
    project.once().await.succeeds();
    orders.replace().unwrap();

    let mut renamed = json!({"source": {"start": {"version": 0}}, "sinks": {"new": feed}});
    project.pipeline(renamed.clone());
    project.once().await.ends(2, &["already delivers", "renamed_from"]);
    merge(&mut renamed, json!({"sinks": {"new": {"renamed_from": "old"}}}));
    project.pipeline(renamed);
    project.once().await.succeeds();
    let delivered = project.run(&["read", "feed", "--format", "json"]).await.succeeds().json_lines();
    assert_eq!(sorted(delivered.iter().map(json_change)), model::changes(&orders, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_without_history_reloads_a_replaced_table() {
    let watermark = json!({"follow": "watermark", "watermark": {"column": "updated_at"}});
    for source in [json!({"follow": "snapshots"}), watermark] {
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
        mirror(&project, &source);
        orders.append(10).unwrap();
        project.once().await.succeeds();
        orders.replace().unwrap();
        project.once().await.succeeds();
        assert_eq!(mirrored(&project).await, model::rows(&orders));
    }
}

/// The columns `id` and `n`, which files call `PREFIX-id` and `PREFIX-n`.
fn mapped(table_id: &str, prefix: &str) -> Value {
    let column = |name: &'static str, id: u32| {
        (name, json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("{prefix}-{name}")}))
    };
    let configuration = json!({"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"});
    metadata(table_id, &[column("id", 1), column("n", 2)], configuration)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_may_store_the_columns_under_new_names() {
    for (source, second_id) in both_sources().into_iter().zip(["second", "first"]) {
        let (project, mut table) = Handwritten::shared(&["columnMapping"], mapped("first", "a")).await;
        let old = table.file("old.parquet", &[("a-id", &[1, 2]), ("a-n", &[10, 20])]);
        table.commit([json!({"add": old})]);
        mirror_with(&project, &source, json!({"where": "n > 0"}));
        project.once().await.succeeds();

        let new = table.file("new.parquet", &[("b-id", &[2, 3]), ("b-n", &[21, 30])]);
        table.commit([mapped(second_id, "b"), json!({"remove": old}), json!({"add": new})]);
        project.once().await.succeeds();
        let rows = sorted(mirrored_json(&project).await.iter().map(|row| format!("{} {}", row["id"], row["n"])));
        assert_eq!(rows, ["2 21", "3 30"]);
        let arguments = ["changes", source["table"].as_str().unwrap(), "--from", "2", "--format", "json"];
        let changes = project.run(&arguments).await.succeeds().json_lines();
        let deleted = changes.iter().filter(|row| row["_change_type"] == "delete").map(|row| row["n"].to_string());
        assert_eq!(sorted(deleted), ["10", "20"]);

        // This commit keeps the file but maps the columns anew. So its rows lose their values, with no change to show
        // it.
        table.commit([mapped("third", "c")]);
        project.once().await.ends(1, &["dropped and added again"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_that_makes_a_key_char_deletes_the_rows_as_they_were_delivered() {
    let keyed = |table_id, notes| metadata_of(table_id, vec![field("id", "string", notes)], json!({}));
    let ids =
        |ids: Vec<&str>| RecordBatch::try_from_iter([("id", Arc::new(StringArray::from(ids)) as ArrayRef)]).unwrap();
    for (source, second_id) in both_sources().into_iter().zip(["second", "first"]) {
        let (project, mut table) = Handwritten::shared(&[], keyed("first", json!({}))).await;
        let old = table.file_of("old.parquet", ids(vec!["NL", "DE"]));
        table.commit([json!({"add": old})]);
        mirror(&project, &source);
        project.once().await.succeeds();

        let new = table.file_of("new.parquet", ids(vec!["NL"]));
        let padded = keyed(second_id, json!({"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}));
        table.commit([padded, json!({"remove": old}), json!({"add": new})]);
        project.once().await.succeeds();
        assert_eq!(mirrored_json(&project).await, [json!({"id": "NL  "})]);
    }
}
