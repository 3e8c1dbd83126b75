//! How bytes reach a recipient: TLS, proxies, object stores, slow peers and other people's clients.

use std::fs;

use deltatap_core::{Context, Timestamp};
use deltatap_storage::Location;
use deltatap_synth::Features;
use deltatap_testkit::{
    services::{Bucket, azure, s3},
    tls::Identity,
};
use reqwest::Url;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{FILE, ORDERS, Provider, fetch, path_of};
use crate::{
    follow::upload,
    model::{self, json_change, sorted},
    project::{Project, eventually, python},
};

const WITH_VECTORS: Features = Features { change_feed: true, deletion_vectors: true };

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_follows_a_table_over_tls_from_a_private_authority() {
    let project = Project::new();
    let identity = Identity::generate();
    fs::copy(&identity.ca_file, project.path("ca.pem")).unwrap();
    project.write("server.pem", identity.certificate.pem());
    project.write("server.key", identity.key.serialize_pem());
    let tls = json!({"tls": {"certificate": "server.pem", "key": "server.key"}});
    let Provider { project, mut orders, server, .. } = Provider::start_in(project, WITH_VECTORS, tls).await;

    let table = format!("acme.share#{ORDERS}");
    project.run(&["ls", "acme.share"]).await.ends(2, &["certificate"]);
    assert!(project.run(&["files", &table, "--ca-file", "ca.pem"]).await.succeeds().stdout.starts_with("https://"));
    project.pipeline(json!({
        "source": {"table": table, "start": {"version": 0}},
        "sinks": {"screen": {"type": "console", "format": "json"}},
        "tls": {"ca_file": "ca.pem"},
    }));
    let running = project.follow();
    (0..5).for_each(|_| orders.random_edit(5).unwrap());
    eventually(async || running.stdout().lines().count() >= orders.changes().len()).await;
    let printed = running.stop("TERM").await.succeeds().json_lines();
    assert_eq!(sorted(printed.iter().map(json_change)), model::changes(&orders, 0));
    server.stop("TERM").await.succeeds();

    project.write("server.key", Identity::generate().key.serialize_pem());
    project.run(&["serve", FILE, "--check"]).await.ends(2, &["do not go together"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_proxy_profiles_and_urls_name_the_public_url() {
    let public = "https://127.0.0.1:1/data";
    let provider = Provider::start(json!({"public_url": format!("{public}/")})).await;
    assert_eq!(provider.profile("acme")["endpoint"], format!("{public}/delta-sharing"));
    let url = provider.url("acme", ORDERS).await;
    let forwarded = format!("http://{}{}", provider.address, url.strip_prefix(public).unwrap());
    assert!(fetch(&forwarded).await.text.starts_with("PAR1"));
}

/// Shares tables from `bucket` and reads them, with and without `relay`. Returns a file's URL that was signed for a
/// token of ten minutes, and the time at which that token expires.
async fn share_from(bucket: Bucket) -> (Url, Timestamp) {
    let mut provider = Provider::start_in(Project::new(), WITH_VECTORS, json!({})).await;
    provider.orders.delete(3).unwrap();
    let storage = serde_json::from_value(bucket.storage.clone()).unwrap();
    for (name, folder, relay) in [("direct", "orders", false), ("relayed", "orders", true), ("odd", "a b%3A+é", false)]
    {
        let folder = format!("{}/{folder}", bucket.url);
        upload(&provider.orders, &Location::open(&folder, &storage, &Context::default()).unwrap()).await;
        let table = json!({"location": folder, "storage": bucket.storage, "history": true, "relay": relay});
        provider.edit(json!({"shares": {"shop": {"sales": {name: table}}}}));
    }

    let url = async |profile: &str, table: &str| {
        let files = provider.project.run(&["files", &format!("{profile}.share#shop.sales.{table}")]).await.succeeds();
        files.stdout.lines().next().unwrap().to_owned()
    };
    assert!(url("acme", "relayed").await.contains(&provider.address));
    let direct = url("acme", "direct").await;
    assert!(!direct.contains(&provider.address), "{direct}");
    assert!(fetch(&direct).await.text.starts_with("PAR1"));
    for table in ["shop.sales.direct", "shop.sales.relayed", "shop.sales.odd"] {
        assert_eq!(provider.rows("acme", table).await, model::rows(&provider.orders));
        let arguments = ["changes", &format!("acme.share#{table}"), "--from", "0", "--format", "json"];
        let changes = provider.project.run(&arguments).await.succeeds().json_lines();
        assert_eq!(sorted(changes.iter().map(json_change)), model::changes(&provider.orders, 0));
    }

    provider.issue("acme", "brief", &["--expires-in", "10m"]).await;
    (url("brief", "direct").await.parse().unwrap(), provider.token_expiry("brief"))
}

fn parameter(url: &Url, wanted: &str) -> String {
    url.query_pairs().find(|(name, _)| name == wanted).unwrap().1.into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3: run tests/run"]
async fn s3_signs_urls_that_end_with_the_token() {
    let (url, _) = share_from(s3()).await;
    assert!(parameter(&url, "X-Amz-Expires").parse::<u32>().unwrap() < 600);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Azurite: run tests/run"]
async fn azure_signs_urls_for_one_file_that_end_with_the_token() {
    let (url, token_expiry) = share_from(azure()).await;
    assert!(parameter(&url, "se").parse::<Timestamp>().unwrap() <= token_expiry);
    let log = url.join(&format!("_delta_log/{:020}.json?{}", 0, url.query().unwrap())).unwrap();
    assert_eq!(fetch(log.as_str()).await.status, 403);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python: run tests/run"]
async fn the_official_python_client_reads_with_an_issued_profile() {
    let provider = Provider::start(json!({})).await;
    let profile = provider.project.path("zenith.share");
    let seen = python("shared_table.py", &[profile.to_str().unwrap(), ORDERS]).await;
    let expected = json!({
        "tables": ["hr.pay.salaries", ORDERS],
        "rows": model::rows(&provider.orders),
        "changes": model::changes(&provider.orders, 0),
    });
    assert_eq!(seen.parse::<serde_json::Value>().unwrap(), expected);
}

impl Provider {
    async fn send(&self, text: &str) -> TcpStream {
        let mut connection = TcpStream::connect(&self.address).await.unwrap();
        // The server may hang up before it has heard everything.
        drop(connection.write_all(text.as_bytes()).await);
        connection
    }

    /// A query whose two bytes of body are still to come.
    fn query_head(&self) -> String {
        let path = path_of(ORDERS);
        let token = self.token("acme");
        let headers = format!("Host: h\r\nAuthorization: Bearer {token}\r\nContent-Length: 2\r\n");
        format!("POST /delta-sharing/{path}/query HTTP/1.1\r\n{headers}")
    }
}

/// All that the server sends before it hangs up.
async fn until_closed(mut connection: TcpStream) -> String {
    let mut bytes = Vec::new();
    let closed = tokio::time::timeout(std::time::Duration::from_secs(50), connection.read_to_end(&mut bytes));
    drop(closed.await.expect("the server hangs up"));
    String::from_utf8_lossy(&bytes).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_is_too_large_is_refused() {
    let provider = Provider::start(json!({})).await;
    let head = provider.query_head();
    let long_head = provider.send(&format!("{head}Padding: {}\r\n\r\n{{}}", "x".repeat(200_000))).await;
    assert!(until_closed(long_head).await.starts_with("HTTP/1.1 431"));
    let long_body = format!("{}\r\n{}{{}}", head.replace("Length: 2", "Length: 3000002"), " ".repeat(3_000_000));
    assert!(until_closed(provider.send(&long_body).await).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_stops_sending_is_cut_off() {
    let provider = Provider::start(json!({"client_timeout": "2s"})).await;
    let head = provider.query_head();
    let silent = provider.send("").await;
    let half_head = provider.send(&head).await;
    let half_body = provider.send(&format!("{head}\r\n{{")).await;
    assert_eq!(until_closed(silent).await + &until_closed(half_head).await, "");
    assert!(until_closed(half_body).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_stops_reading_is_cut_off() {
    let provider = Provider::start(json!({"client_timeout": "1s"})).await;
    let url = provider.url("acme", ORDERS).await;
    for file in fs::read_dir(provider.orders.path()).unwrap().flatten().filter(|entry| entry.path().is_file()) {
        fs::File::create(file.path()).unwrap().set_len(1 << 30).unwrap();
    }
    let path = url.split_once(&provider.address).unwrap().1;
    let mut stalled = provider.send(&format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n")).await;
    eventually(async || stalled.write_all(b"\r\n").await.is_err()).await;
    assert_eq!(provider.server.stdout().matches("download").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_lets_a_request_in_progress_finish() {
    let provider = Provider::start(json!({})).await;
    let idle = provider.send("").await;
    let mut busy = provider.send(&format!("{}Expect: 100-continue\r\n\r\n", provider.query_head())).await;
    busy.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    provider.server.signal("TERM");
    assert_eq!(until_closed(idle).await, "");
    busy.write_all(b"{}").await.unwrap();
    assert!(until_closed(busy).await.starts_with("HTTP/1.1 200"));
    assert!(!provider.server.wait().await.succeeds().stderr.contains("did not finish"));
}
