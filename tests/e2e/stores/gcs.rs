//! A whole pipeline on an emulator of Google Cloud Storage.

use deltatap_synth::{Features, Orders};
use deltatap_testkit::gcs;
use serde_json::json;

use super::{download, location};
use crate::{
    follow::upload,
    lake::read_with,
    model::{self, json_change, json_row, sorted},
    project::Project,
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the GCS emulator: run tests/run"]
async fn the_source_both_lake_sinks_and_the_checkpoint_can_be_on_gcs() {
    let project = Project::new();
    let bucket = gcs::bucket();
    let features = Features { change_feed: true, deletion_vectors: true };
    let mut orders = Orders::create(project.path("orders"), features, 44).unwrap();
    let url = |folder| format!("{}/{folder}", bucket.url);
    let storage = &bucket.storage;
    project.pipeline(json!({
        "source": {"type": "delta", "table": url("orders"), "storage": storage, "start": {"version": 0}},
        "sinks": {
            "screen": {"type": "console", "format": "json"},
            "files": {"type": "parquet", "path": url("files"), "storage": storage, "mode": "changes", "partition_by": "status"},
            "mirror": {
                "type": "delta", "path": url("mirror"), "storage": storage, "key": "id",
                "properties": {"delta.checkpointInterval": 3}, "maintenance": {"retain": "1ms"},
            },
        },
        "checkpoint": url("state"),
        "checkpoint_storage": storage,
    }));
    let mut printed = Vec::new();
    orders.append(100).unwrap();
    for _ in 0..3 {
        (0..4).for_each(|_| orders.random_edit(20).unwrap());
        upload(&orders, &location(&bucket, "orders")).await;
        printed.extend(project.once().await.succeeds().json_lines());
    }
    project.run(&["maintain", "p.yaml"]).await.succeeds();

    // The console holds no position, so only the checkpoint kept it from repeating itself.
    assert_eq!(sorted(printed.iter().map(json_change)), model::changes(&orders, 0));
    assert!(!project.path(".deltatap").exists());
    download(&bucket, "files", &project).await;
    assert_eq!(
        sorted(read_with("duckdb", &project, "files").await.iter().map(json_change)),
        model::changes(&orders, 0)
    );
    download(&bucket, "mirror", &project).await;
    assert_eq!(sorted(read_with("deltalake", &project, "mirror").await.iter().map(json_row)), model::rows(&orders));
}
