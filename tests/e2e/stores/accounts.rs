//! Azure settings that lead to another account than the one that the URL names.

use deltatap_synth::Features;
use deltatap_testkit::services::{python, unique_name};
use serde_json::json;

use crate::project::Project;

/// Prints a connection string with a shared access signature. With a key, the store would refuse a request that names
/// another account. With a signature it does not, so deltatap has to notice.
const SIGNED_CONNECTION: &str = r#"
import os
from azure.storage.blob import generate_account_sas
parts = dict(part.split("=", 1) for part in os.environ["DELTATAP_TEST_AZURE"].split(";"))
signature = generate_account_sas(parts["AccountName"], parts["AccountKey"], "sco", "rwdlac", "2099-01-01T00:00:00Z")
print(f"BlobEndpoint={parts['BlobEndpoint']};SharedAccessSignature={signature}", end="")
"#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Azurite: run tests/run"]
async fn a_connection_string_for_another_account_is_refused() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 41).await;
    orders.append(5).unwrap();
    let signed = python().args(["-c", SIGNED_CONNECTION]).output().unwrap();
    assert!(signed.status.success(), "{signed:?}");
    let storage = json!({"connection_string": String::from_utf8(signed.stdout).unwrap()});
    let path = |account| format!("abfss://lake@{account}.dfs.core.windows.net/{}", unique_name());
    let both_accounts = ["`prod`", "`testaccount`"];

    project.pipeline(json!({"sinks": {"lake": {"type": "parquet", "path": path("prod"), "storage": storage}}}));
    project.run(&["check", "p.yaml"]).await.ends(2, &both_accounts);
    project.once().await.ends(2, &both_accounts);

    project.pipeline(json!({"sinks": {"lake": {"type": "delta", "path": path("prod")}}}));
    let mut command = project.command(&["run", "--once", "p.yaml"]);
    command.env("AZURE_STORAGE_CONNECTION_STRING", storage["connection_string"].as_str().unwrap());
    project.spawn(command).wait().await.ends(2, &both_accounts);

    project.pipeline(json!({"sinks": {"lake": {"type": "delta", "path": path("testaccount"), "storage": storage}}}));
    project.once().await.ends(0, &["rows=5"]);
}
