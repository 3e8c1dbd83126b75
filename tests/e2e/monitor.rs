//! What `run --listen` and the logs tell an operator.

use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use axum::{Router, body::Bytes};
use deltatap_server::SharedTable;
use deltatap_synth::{Features, Orders};
use deltatap_testkit::proxy::{Faults, Rate};
use reqwest::{Client, Method, Response, StatusCode};
use serde_json::{Value, json};

use crate::project::{Project, Running, eventually};

const SHARE: &str = "config.share#shop.*.*";
const MARKUP: &str = r#"<marquee>"R&amp;D""#;

/// A run with `--listen`, and a client for its pages.
pub(crate) struct MonitoredRun {
    pub(crate) running: Running,
    url: String,
    client: Client,
}

impl MonitoredRun {
    pub(crate) async fn start(project: &Project, options: &[&str]) -> Self {
        let running = project.spawn(project.command(&[&["run", "p.yaml", "--listen", ":0"], options].concat()));
        running.logs("metrics are at http://127.0.0.1:").await;
        let log = running.stderr();
        let address = log.split_once("http://").unwrap().1.split_once('/').unwrap().0;
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { running, url: format!("http://{address}"), client }
    }

    async fn send(&self, method: Method, path: &str) -> Response {
        self.client.request(method, format!("{}{path}", self.url)).send().await.unwrap()
    }

    pub(crate) async fn code(&self, path: &str) -> u16 {
        self.send(Method::GET, path).await.status().as_u16()
    }

    pub(crate) async fn text(&self, path: &str) -> String {
        self.send(Method::GET, path).await.text().await.unwrap()
    }

    /// The sum of the series whose name and labels have all of `parts`.
    pub(crate) async fn metric(&self, parts: &[&str]) -> f64 {
        let metrics = self.text("/metrics").await;
        let series =
            metrics.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    async fn streams(&self, state: &str) -> usize {
        self.metric(&["deltatap_stream_state", &format!("state=\"{state}\"")]).await as usize
    }

    pub(crate) async fn catches_up(&self) {
        eventually(async || self.code("/readyz").await == 200 && self.streams("loading").await == 0).await;
    }
}

/// An HTTP sink's settings, and a handle that sets the status with which its endpoint answers.
async fn webhook(status: u16) -> (Value, Arc<AtomicU16>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let status = Arc::new(AtomicU16::new(status));
    let sink = json!({"type": "http", "url": format!("http://{}", listener.local_addr().unwrap())});
    let current = status.clone();
    let answer = async move |_: Bytes| StatusCode::from_u16(current.load(Ordering::Relaxed)).unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    (sink, status)
}

/// Follows a share whose token has an expiry time. It has `healthy` tables of five rows, and two broken ones: an update
/// stops the stream of one, and the other's name keeps it from having a stream.
pub(crate) async fn troubled_share(healthy: usize, options: &[&str]) -> (Project, MonitoredRun) {
    let mut project = Project::new();
    let [_, mut updated] = ["fine", "updated"].map(|name| {
        let mut orders = Orders::create(project.path(name), Features::CHANGE_FEED, 1).unwrap();
        orders.append(5).map(|()| orders).unwrap()
    });
    updated.update(1).unwrap();
    let tables = (0..healthy).map(|number| (format!("t{number:03}"), "fine"));
    let tables = tables.chain([("updated".into(), "updated"), (MARKUP.into(), "fine")]);
    let shared = |(name, folder)| SharedTable::local(&format!("shop.eu.{name}"), project.path(folder)).unwrap();
    project.share(tables.map(shared).collect::<Vec<_>>()).await;
    let mut profile: Value = serde_json::from_str(&project.read("config.share")).unwrap();
    profile["expirationTime"] = "2100-01-01T00:00:00Z".into();
    project.write("config.share", profile.to_string());
    let source = json!({"table": SHARE, "poll": "10s", "start": {"version": 0}});
    project.pipeline(
        json!({"name": "shop", "source": source, "sinks": {"files": {"type": "parquet", "path": "out/{table}"}}}),
    );
    let monitored = MonitoredRun::start(&project, options).await;
    eventually(async || monitored.streams("failed").await == 2 && monitored.streams("following").await == healthy)
        .await;
    (project, monitored)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_sink_makes_the_process_unready_but_not_unhealthy_until_it_is_back() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let (sink, status) = webhook(200).await;
    orders.append(7).unwrap();
    project.pipeline(json!({"sinks": {"hook": sink}}));
    let monitored = MonitoredRun::start(&project, &[]).await;
    monitored.catches_up().await;
    assert_eq!(monitored.metric(&["deltatap_rows_total"]).await, 7.0);

    status.store(503, Ordering::Relaxed);
    orders.append(3).unwrap();
    eventually(async || monitored.text("/readyz").await.contains("/hook/shop.sales.orders retrying: ")).await;
    for (path, code) in [("/readyz", 503), ("/readyz/any", 503), ("/healthz", 200), ("/", 200)] {
        assert_eq!(monitored.code(path).await, code, "{path}");
    }
    assert_eq!(monitored.metric(&["deltatap_lag_versions"]).await, 1.0);
    assert!(
        monitored.metric(&["deltatap_lag_seconds"]).await > 0.0
            && monitored.metric(&["deltatap_retries_total"]).await > 0.0
    );

    status.store(200, Ordering::Relaxed);
    monitored.catches_up().await;
    assert_eq!(
        (monitored.metric(&["deltatap_rows_total"]).await, monitored.metric(&["deltatap_lag_"]).await),
        (10.0, 0.0)
    );
    monitored.running.stop("TERM").await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_server_that_fails_and_then_hangs_keeps_the_process_unready_and_sigterm_still_works() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 6).await;
    orders.append(3).unwrap();
    let proxy = project.proxy(6).await;
    project.pipeline(json!({"sinks": {"screen": {"type": "console"}}}));
    proxy.set(Faults { cut_files: Rate::Always, ..Faults::default() });
    let monitored = MonitoredRun::start(&project, &[]).await;
    eventually(async || monitored.text("/readyz").await.contains(" retrying: ")).await;
    proxy.set(Faults { hang_files: Rate::Always, ..Faults::default() });
    eventually(async || proxy.counts().hung > 0).await;
    assert_eq!((monitored.code("/readyz").await, monitored.code("/healthz").await), (503, 200));
    assert_eq!(monitored.running.stop("TERM").await.succeeds().stdout, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn broken_tables_are_named_but_hold_up_no_rolling_update_and_json_logs_stay_one_object_a_line() {
    let (_project, monitored) = troubled_share(2, &["--log-format", "json"]).await;
    assert_eq!((monitored.code("/readyz").await, monitored.code("/readyz/any").await), (503, 200));
    let reasons = monitored.text("/readyz").await;
    let named: Vec<_> = reasons.lines().map(|line| line.split_once(" failed: ").unwrap().0).collect();
    assert_eq!(named, [format!("shop/files/shop.eu.{MARKUP}"), "shop/files/shop.eu.updated".into()]);
    assert_eq!(monitored.metric(&["deltatap_token_expiry_timestamp_seconds"]).await, 4_102_444_800.0);

    let log = monitored.running.stop("TERM").await.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    assert!(
        lines.iter().any(|line| line["level"] == "ERROR" && line["message"].as_str().unwrap().contains("\n  help: "))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_that_cannot_be_listed_is_unready_though_it_has_no_stream() {
    let (project, _orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    let proxy = project.proxy(2).await;
    project.pipeline(json!({"source": {"table": SHARE}, "sinks": {"screen": {"type": "console"}}}));
    proxy.set(Faults { hang_replies: Rate::Always, ..Faults::default() });
    let waiting = MonitoredRun::start(&project, &[]).await;
    eventually(async || proxy.counts().hung > 0).await;
    assert_eq!((waiting.code("/readyz/any").await, waiting.code("/healthz").await), (503, 200));

    proxy.set(Faults { unavailable: Rate::Always, ..Faults::default() });
    let monitored = MonitoredRun::start(&project, &[]).await;
    eventually(async || monitored.text("/readyz/any").await.contains("/*/* retrying: ")).await;
    proxy.set(Faults::default());
    monitored.catches_up().await;
    assert_eq!((monitored.streams("following").await, monitored.streams("retrying").await), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_with_no_table_is_ready() {
    let (project, _orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    project.pipeline(json!({"sinks": {"screen": {"type": "console"}}}));
    let mut streams = 0;
    for shard in ["0/2", "1/2"] {
        let monitored = MonitoredRun::start(&project, &["--shard", shard]).await;
        monitored.catches_up().await;
        streams += monitored.streams("following").await;
    }
    assert_eq!(streams, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_stream_logs_nothing_however_often_it_polls_or_is_asked() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    orders.append(3).unwrap();
    let proxy = project.proxy(4).await;
    project.pipeline(json!({"sinks": {"screen": {"type": "console"}}}));
    let monitored = MonitoredRun::start(&project, &[]).await;
    monitored.catches_up().await;
    let log = monitored.running.stderr();
    let polls = proxy.counts().versions;
    eventually(async || monitored.code("/metrics").await == 200 && proxy.counts().versions > polls + 30).await;
    assert_eq!(monitored.code("/nothing").await, 404);
    assert_eq!(monitored.send(Method::POST, "/").await.status(), 405);
    assert_eq!(monitored.running.stderr(), log);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_cannot_be_used_ends_the_run_before_it_delivers_anything() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    orders.append(3).unwrap();
    project.pipeline(json!({"sinks": {"screen": {"type": "console"}}}));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let output = project.run(&["run", "p.yaml", "--listen", &address.port().to_string()]).await;
    assert_eq!(output.ends(2, &[&format!("cannot listen on {address}"), "in use", "help: "]).stdout, "");
    project.run(&["run", "p.yaml", "--listen", "70000"]).await.ends(2, &["expected a port"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_shows_two_hundred_streams_broken_ones_first_and_names_as_text() {
    let (_project, monitored) = troubled_share(198, &[]).await;
    let policy = monitored.send(Method::HEAD, "/").await.headers()["content-security-policy"].clone();
    assert!(policy.to_str().unwrap().starts_with("default-src 'none'; style-src 'self'; "));
    eventually(async || !monitored.text("/").await.contains(">peak 0<")).await;

    let page = monitored.text("/?paused").await;
    let streams: Vec<_> = page.split("<tbody").skip(1).collect();
    assert_eq!(streams.len(), 200);
    assert!(streams[0].contains(r#"&lt;marquee&gt;"R&amp;amp;D""#) && !page.contains("<marquee"), "{}", streams[0]);
    for part in ["shop.eu.updated", ">failed<", "1 version, ", "on_change: skip"] {
        assert!(streams[1].contains(part), "{part}: {}", streams[1]);
    }
    assert!(streams[2..].iter().all(|stream| stream.contains(">following<")));
    assert!(streams.iter().any(|stream| stream.contains("Peak: 0.5 rows a second")));
    assert!(!page.contains("http-equiv") && monitored.text("/").await.contains(r#"http-equiv="refresh""#));

    // The content security policy would block inline scripts and styles, and a style sheet of another content type.
    assert!(["<script", "<style", "style="].iter().all(|inline| !page.contains(inline)));
    let sheet = monitored.send(Method::GET, "/style.css").await;
    assert!(page.contains(r#"href="style.css""#) && sheet.headers()["content-type"] == "text/css; charset=utf-8");
}
