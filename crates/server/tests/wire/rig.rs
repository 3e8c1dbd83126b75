//! A small table, a server for it, a proxy that can inject faults, and a client that reads through the proxy.

use std::{
    fs::{self, File},
    time::{Duration, UNIX_EPOCH},
};

use axum::Router;
use chrono::DateTime;
use deltatap_server::{Config, Server, SharedTable};
use deltatap_sharing::{At, Client, ClientBuilder, FileKind, Profile, Reply, RetryPolicy, TableName};
use deltatap_testkit::proxy::Proxy;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

/// A table written action by action. A data file holds its own name, and version N is committed at minute N.
pub(crate) struct Log {
    pub folder: TempDir,
    next_version: u64,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), next_version: 0 }
    }

    pub(crate) fn commit(&mut self, actions: impl IntoIterator<Item = Value>) {
        let mut text = String::new();
        for action in actions {
            if let Some(path) = action["add"]["path"].as_str().or(action["cdc"]["path"].as_str())
                && !path.contains('/')
            {
                fs::write(self.folder.path().join(path), path).unwrap();
            }
            text += &format!("{action}\n");
        }
        let path = self.folder.path().join(format!("_delta_log/{:020}.json", self.next_version));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(60 * self.next_version)).unwrap();
        self.next_version += 1;
    }
}

pub(crate) fn second(seconds: i64) -> At {
    At::Timestamp(DateTime::from_timestamp(seconds, 0).unwrap())
}

pub(crate) fn protocol(features: &[&str]) -> Value {
    match features {
        [] => json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 4}}),
        _ => json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features}}),
    }
}

pub(crate) fn metadata(id: &str, feed: bool) -> Value {
    let configuration = json!({"delta.enableChangeDataFeed": feed.to_string()});
    json!({"metaData": {"id": id, "schemaString": r#"{"type":"struct","fields":[]}"#, "configuration": configuration}})
}

pub(crate) fn file(action: &str, path: &str) -> Value {
    json!({action: {"path": path, "size": path.len(), "dataChange": action != "cdc", "stats": r#"{"numRecords":10}"#}})
}

pub(crate) fn table() -> TableName {
    TableName::new("sales", "eu", "orders")
}

pub(crate) fn client_for(profile: &str) -> ClientBuilder {
    let delay = Duration::from_millis(1);
    Client::builder(Profile::from_json(profile).unwrap())
        .retry(RetryPolicy { retries: 3, first_delay: delay, longest_delay: delay })
        .reader_features(["deletionVectors", "columnMapping"])
}

pub(crate) struct Rig {
    pub log: Log,
    pub server: Server,
    pub proxy: Proxy,
    pub client: Client,
}

impl Rig {
    pub(crate) async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    /// Serves a table with four versions. Version 0 adds three files. Version 1 replaces one, and has a change file.
    /// Version 2 compacts. Version 3 sets the metadata and adds a file.
    pub(crate) async fn start_with(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut log = Log::new();
        log.commit([
            protocol(&[]),
            metadata("t", true),
            file("add", "alpha"),
            file("add", "beta"),
            file("add", "gamma"),
        ]);
        log.commit([file("remove", "alpha"), file("add", "delta"), file("cdc", "change")]);
        let mut removed = file("remove", "beta");
        removed["remove"]["dataChange"] = json!(false);
        let mut added = file("add", "packed");
        added["add"]["dataChange"] = json!(false);
        log.commit([removed, added]);
        log.commit([metadata("t", true), file("add", "omega")]);

        let mut config = Config::new([SharedTable::local("sales.eu.orders", log.folder.path()).unwrap()]);
        adjust(&mut config);
        let server = Server::bind("127.0.0.1:0", config).await.unwrap();
        let proxy = Proxy::start(&server.profile(), 7).await;
        let client = client_for(&proxy.profile()).build().unwrap();
        Self { log, server, proxy, client }
    }

    /// Each file's version, kind and downloaded contents, sorted. For example, `1+delta 1-alpha 1~change` is an add, a
    /// remove and a change file of version 1.
    pub(crate) async fn contents(&self, reply: &Reply) -> String {
        let mut files = Vec::new();
        for file in &reply.files {
            let bytes = self.client.download(&file.url, Some(0..file.size.unwrap())).await.unwrap();
            let sign = match file.kind {
                FileKind::Add => '+',
                FileKind::Remove => '-',
                FileKind::Cdc => '~',
            };
            files.push(format!("{}{sign}{}", file.version.unwrap(), str::from_utf8(&bytes).unwrap()));
        }
        files.sort();
        files.join(" ")
    }
}

/// Serves `router` on loopback, and gives its URL.
pub(crate) async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A version 1 profile.
pub(crate) fn bearer(endpoint: &str, token: &str) -> Value {
    json!({"shareCredentialsVersion": 1, "endpoint": endpoint, "bearerToken": token})
}
