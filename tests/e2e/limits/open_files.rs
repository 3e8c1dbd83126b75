//! Follows more tables than the limit on open files has room for at once.

use std::{process::Stdio, time::Duration};

use deltatap_testkit::{
    kafka,
    link::{Link, Quality},
    services::unique_name,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    many_tables::{SHARE, numbered},
    project::{Project, Running, binary, eventually},
};

/// `ulimit -n` sets the soft and the hard limit, and `ulimit -Sn` only the soft one.
fn limited(project: &Project, ulimit: &str, arguments: &[&str]) -> Running {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit {ulimit} && exec "$@""#), "sh"]).arg(binary()).args(arguments);
    command.current_dir(project.path("")).stdin(Stdio::null()).kill_on_drop(true);
    project.spawn(command)
}

/// Delays the server's replies. Streams then queue up to open, and each of them needs a connection.
async fn slow_down_share(project: &Project) -> Link {
    let profile = project.read("config.share");
    let endpoint = serde_json::from_str::<Value>(&profile).unwrap()["endpoint"].take();
    let server = endpoint.as_str().unwrap().split('/').nth(2).unwrap();
    let quality = Quality { reply_delay: Duration::from_millis(50), ..Quality::default() };
    let link = Link::to(server.parse().unwrap(), quality).await;
    project.write("config.share", profile.replace(server, &link.address.to_string()));
    link
}

#[tokio::test(flavor = "multi_thread")]
async fn the_soft_limit_is_raised_to_the_hard_one() {
    let (project, _tables) = numbered(1).await;
    project.pipeline(json!({"source": {"table": SHARE}, "sinks": {"screen": {"type": "console"}}}));
    let running = limited(&project, "-Sn 100", &["run", "p.yaml"]);
    running.logs("committed").await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", running.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let soft_and_hard: Vec<_> = line.split_whitespace().collect();
    assert_eq!(soft_and_hard[0], soft_and_hard[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_tables_reach_delta_from_a_slow_server_with_128_descriptors() {
    let (project, tables) = numbered(200).await;
    let _link = slow_down_share(&project).await;
    project.pipeline(json!({"source": {"table": SHARE}, "sinks": {"lake": {"type": "delta", "path": "lake/{table}"}}}));
    let output = limited(&project, "-n 128", &["run", "--once", "p.yaml"]).wait().await.succeeds();
    assert_eq!(output.stderr.matches(" rows=5 ").count(), tables.len());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn forty_tables_flow_into_kafka_with_256_descriptors() {
    let (project, mut tables) = numbered(40).await;
    let broker = kafka::shared();
    let prefix = unique_name();
    let sink = json!({"type": "kafka", "brokers": broker.address, "topic": format!("{prefix}-{{table}}"), "progress_topic": prefix});
    project.pipeline(json!({"source": {"table": SHARE, "poll": "1s"}, "sinks": {"out": sink}}));
    let running = limited(&project, "-n 256", &["run", "p.yaml"]);
    let await_commits = async |count| {
        let log = || running.stderr();
        eventually(async || log().matches("committed").count() == count || log().contains("open files")).await;
        assert!(!log().contains("open files"), "{}", log());
    };
    await_commits(40).await;
    tables.iter_mut().for_each(|orders| orders.append(2).unwrap());
    await_commits(80).await;
    running.stop("TERM").await.succeeds();
    let topics: Vec<_> = (0..tables.len()).map(|number| format!("{prefix}-t{number}")).collect();
    assert_eq!(broker.count(&topics).await, [7; 40]);
}
