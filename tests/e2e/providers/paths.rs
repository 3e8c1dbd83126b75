//! Logs that can describe one file in several ways, such as with different spellings of its path.

use roaring::RoaringTreemap;
use serde_json::{Value, json};

use super::{
    both_sources,
    handwritten::{Handwritten, metadata},
    relay::relay_both_ways,
};
use crate::{
    model::sorted,
    project::{ORDERS, Project},
};

/// `file` with `path` as the spelling of its path, and a deletion vector for its first `deleted` rows.
fn respelt(file: &Value, path: &str, deleted: u64) -> Value {
    let mut file = file.clone();
    file["path"] = path.into();
    if deleted > 0 {
        let mut bytes = 1_681_511_377u32.to_le_bytes().to_vec();
        RoaringTreemap::from_iter(0..deleted).serialize_into(&mut bytes).unwrap();
        let size = bytes.len();
        bytes.resize(size.next_multiple_of(4), 0);
        let inline = z85::encode(bytes);
        file["deletionVector"] =
            json!({"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": size, "cardinality": deleted});
    }
    file
}

async fn changes_from_version_2(project: &Project, table: &str) -> Vec<String> {
    let changes = project.run(&["changes", table, "--from", "2", "--format", "json"]).await.succeeds().json_lines();
    let line =
        |row: &Value| format!("{} {} {}", row["_commit_version"], row["_change_type"].as_str().unwrap(), row["id"]);
    sorted(changes.iter().map(line))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_removed_and_added_under_two_spellings_is_one_file() {
    let definition = metadata("first", &[("id", json!({}))], json!({"delta.enableChangeDataFeed": "true"}));
    let (project, mut table) = Handwritten::shared(&["deletionVectors"], definition).await;
    let file = table.file("old town.parquet", &[("id", &[1, 2, 3])]);
    let absolute = format!("file://{}/old%20town.parquet", table.root.display());
    table.commit([json!({"add": respelt(&file, "old%20town.parquet", 0)})]);
    table.commit([json!({"remove": file}), json!({"add": respelt(&file, "old%20town.parquet", 1)})]);
    table.commit([
        json!({"remove": respelt(&file, &absolute, 1)}),
        json!({"add": respelt(&file, "%6Fld%20town.parquet", 2)}),
    ]);
    for source in both_sources() {
        let changes = changes_from_version_2(&project, source["table"].as_str().unwrap()).await;
        assert_eq!(changes, ["2 delete 1", "3 delete 2"], "{source}");
    }

    // The reference server makes a file's id from its path as the log spells it.
    let with_other_ids = |line: &str| match line.contains(r#""remove":"#) {
        true => line.replace(r#""id":""#, r#""id":"respelt"#),
        false => line.to_owned(),
    };
    relay_both_ways(
        &project,
        |_| None,
        move |answer| {
            answer.body = answer.body.split_inclusive('\n').map(with_other_ids).collect();
        },
    )
    .await;
    assert_eq!(changes_from_version_2(&project, ORDERS).await, ["2 delete 1", "3 delete 2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remove_with_another_spelling_and_no_size_deletes_the_rows() {
    let (project, mut table) = Handwritten::shared(&[], metadata("first", &[("id", json!({}))], json!({}))).await;
    let file = table.file("old town.parquet", &[("id", &[1])]);
    table.commit([json!({"add": respelt(&file, "old%20town.parquet", 0)})]);
    table.commit([json!({"remove": {"path": "old town.parquet", "dataChange": true}})]);
    for source in both_sources() {
        let changes = changes_from_version_2(&project, source["table"].as_str().unwrap()).await;
        assert_eq!(changes, ["2 delete 1"], "{source}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_sends_the_key_of_a_null_partition_value_that_the_log_leaves_out() {
    let mut definition = metadata("first", &[("id", json!({})), ("p", json!({}))], json!({}));
    definition["metaData"]["partitionColumns"] = json!(["p"]);
    let (project, mut table) = Handwritten::shared(&[], definition).await;
    let file = table.file("a.parquet", &[("id", &[1])]);
    table.commit([json!({"add": file})]);
    table.commit([json!({"remove": file})]);
    let shares = json!({"shop": {"sales": {"orders": {"location": "orders", "history": true}}}});
    let file = json!({"listen": "127.0.0.1:0", "shares": shares, "recipients": {"acme": {"grants": ["shop"]}}, "public_url": "http://127.0.0.1"});
    project.write("shares.yaml", file.to_string());
    project.run(&["token", "issue", "shares.yaml", "acme", "--output", "acme.share"]).await.succeeds();
    let profile: Value = serde_json::from_str(&project.read("acme.share")).unwrap();
    let server = project.spawn(project.command(&["serve", "shares.yaml"]));
    server.logs("address=").await;
    let address = server.stderr().split("address=").nth(1).unwrap().split_whitespace().next().unwrap().to_owned();

    let client = deltatap_net::http_client_builder(None).unwrap().no_proxy().build().unwrap();
    let url = format!("http://{address}/delta-sharing/shares/shop/schemas/sales/tables/orders/query");
    for (query, files) in [(json!({"version": 1}), 1), (json!({"startingVersion": 1}), 2)] {
        let request = client.post(&url).bearer_auth(profile["bearerToken"].as_str().unwrap()).json(&query);
        let reply = request.send().await.unwrap().text().await.unwrap();
        assert_eq!(reply.matches(r#""partitionValues":{"p":null}"#).count(), files, "{reply}");
    }
}
