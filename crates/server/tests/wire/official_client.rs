//! The `delta-sharing` Python package reads real tables from our server, so that the server is not checked only
//! against our own reading of the protocol.

use std::fs;

use deltatap_server::{Config, Server, SharedTable};
use deltatap_testkit::{corpus, services::python};
use serde_json::json;

/// Reads that the Python client gets wrong by itself: the table, what is read, and in which format.
const LEFT_OUT: &[(&str, &str, &str)] = &[
    // It looks for a commitInfo, which the protocol never sends.
    ("cdc-ict-table", "changes", "delta"),
    // It takes INT96 through nanoseconds, which turns the year 9999 into 1816.
    ("table-with-edge-timestamps", "snapshot", "delta"),
    ("table-with-edge-timestamps", "snapshot", "parquet"),
    // It knows timestamp_ntz and variant only in the delta format.
    ("data-reader-timestamp-ntz", "snapshot", "parquet"),
    ("parquet-all-types", "snapshot", "parquet"),
    ("type-widening", "snapshot", "parquet"),
    ("unshredded-variant", "snapshot", "parquet"),
];

#[tokio::test]
#[ignore = "needs Python and the corpus: run tests/run"]
async fn the_official_python_client_reads_the_corpus() {
    let entries = corpus::index();
    let unpacked: Vec<_> = entries.iter().map(|entry| corpus::unpack(&entry.name)).collect();
    let mut tables = Vec::new();
    let mut reads = Vec::new();
    for (number, (entry, files)) in entries.iter().zip(&unpacked).enumerate() {
        let table = format!("corpus.default.t{number}");
        tables.push(SharedTable::local(&table, files.table()).unwrap());
        let needs_delta = entry.features.iter().any(|it| it.contains("deletion") || it.contains("mapping"));
        let formats: &[_] = if needs_delta { &["delta"] } else { &["parquet", "delta"] };
        let feed = entry.changes_from.map(|first| ("changes", files.changes_file(), json!([first, entry.changes_to])));
        for (what, expected, versions) in feed.into_iter().chain([("snapshot", files.snapshot_file(), json!(null))]) {
            for format in formats.iter().filter(|format| !LEFT_OUT.contains(&(&entry.name, what, format))) {
                let label = format!("{} {what} {format}", entry.name);
                reads.push(json!({
                    "label": label, "table": table, "format": format, "versions": versions, "expected": expected,
                }));
            }
        }
    }
    let server = Server::bind("127.0.0.1:0", Config::new(tables)).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let profile = folder.path().join("config.share");
    let plan = folder.path().join("reads.json");
    fs::write(&profile, server.profile()).unwrap();
    fs::write(&plan, json!(reads).to_string()).unwrap();

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/official_client.py");
    let output = tokio::process::Command::from(python()).arg(script).args([profile, plan]).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().filter(|line| *line == "same").count(), reads.len());
}
