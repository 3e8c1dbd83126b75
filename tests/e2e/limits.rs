//! Input past a stated limit must be refused. The process gets little memory and processor time, which shows that
//! refusing is cheap.

mod open_files;

use std::{fs, process::Stdio};

use axum::{Router, body::Body};
use futures::stream;
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command};

use crate::project::{Output, Project};

/// Allows 512 MiB and 10 seconds. Half of the memory goes to the stack for planning SQL, which is hardly used.
const CAPPED: &str = r#"ulimit -d 524288 && ulimit -t 10 && exec "$@""#;
const PIPELINE: &str = "name: a\nsource: {type: delta, table: t}\nsinks: {out: {type: console}}\n";

async fn capped(project: &Project, arguments: &[&str]) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", CAPPED, "sh"]).arg(project.command(&[]).as_std().get_program()).args(arguments);
    command.current_dir(project.path("")).env("TOKIO_WORKER_THREADS", "2").stdin(Stdio::null()).kill_on_drop(true);
    project.spawn(command).wait().await
}

/// Nests `template` inside itself. In it, `@` stands for the level below and `#` for the level's number.
fn nested(template: &str, innermost: &str, levels: usize) -> String {
    (0..levels).fold(innermost.into(), |inner, level| template.replace('#', &level.to_string()).replace('@', &inner))
}

/// A project with an empty table `t`. Its columns are `id`, `n` and `last`, whose type is given as JSON.
fn with_table(last: &str) -> Project {
    let project = Project::new();
    let fields = [("id", "\"long\""), ("n", "\"long\""), ("last", last)];
    let fields = fields.map(|(name, kind)| format!(r#"{{"name":"{name}","type":{kind},"nullable":true}}"#));
    let schema = format!(r#"{{"type":"struct","fields":[{}]}}"#, fields.join(","));
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
    fs::create_dir_all(project.path("t/_delta_log")).unwrap();
    let metadata = json!({"metaData": {"id": "t", "schemaString": schema}});
    project.write("t/_delta_log/00000000000000000000.json", format!("{protocol}\n{metadata}\n"));
    project
}

#[tokio::test]
async fn a_pipeline_file_is_limited_in_size_aliases_and_nesting() {
    let project = Project::new();
    project.write("large.txt", "x".repeat(500_000));
    let doubling: String = (0..60).map(|n| format!("a{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1)).collect();
    let deepening: String = (0..200).map(|n| format!("a{}: &a{} [*a{n}]\n", n + 1, n + 1)).collect();
    for (text, refusal) in [
        ("#".repeat(1 << 20), "larger than 1 MiB"),
        (format!("a0: &a0 x\n{doubling}"), "once its aliases are expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(100_000)), "once its aliases are expanded"),
        (format!("a0: &a0 x\n{deepening}"), "128 levels"),
        (format!("a: {}", "[".repeat(1_000_000)), "128 levels"),
        (format!("a: {}", "{a: ".repeat(250_000)), "128 levels"),
        (format!("a:\n{}x", "- ".repeat(500_000)), "128 levels"),
        ("where: ${file:/dev/zero}".into(), "/dev/zero is larger than 1 MiB"),
        (format!("where: {}", "${file:large.txt}".repeat(50_000)), "add up to more than 1 MiB"),
        ("tls: {ca_file: /dev/zero}".into(), "larger than 4 MiB"),
    ] {
        project.write("p.yaml", format!("{PIPELINE}{text}\n"));
        capped(&project, &["check", "--offline", "p.yaml"]).await.ends(2, &[refusal]);
    }
    capped(&project, &["check", "--offline", "/dev/zero"]).await.ends(2, &["larger than 1 MiB"]);
}

#[tokio::test]
async fn sql_is_limited_in_size_depth_and_growth() {
    let project = with_table("\"boolean\"");
    let check = async |mut settings: Value| {
        settings["source"] = json!({"type": "delta", "table": "t"});
        settings["sinks"]["out"]["type"] = "console".into();
        project.pipeline(settings);
        capped(&project, &["check", "p.yaml"]).await
    };
    for (sql, refusal) in [
        (format!("id IN ({}1)", "1, ".repeat(100_000)), "longer than 256 KiB"),
        (format!("id{} > 1", "+1".repeat(100_000)), "200 levels"),
        (format!("{}last", "(".repeat(200_000)), "200 levels"),
        (format!("id IN (SELECT 1{})", " UNION SELECT 1".repeat(15_000)), "subquery"),
        ("repeat('a', 2000000000) = ''".into(), "more than 16 MiB"),
        (nested("CAST(@ AS INT)", "id +", 40), "Expected: "),
    ] {
        check(json!({"where": sql})).await.ends(2, &["where", refusal]);
    }
    // Each of these repeats a part at every level. Written out, it would not fit in memory.
    for sql in [
        format!("concat({}id) = ''", "id,".repeat(20_000)),
        nested("(@) BETWEEN false AND last", "last", 60),
        nested("if(@, id > #, n > #)", "last", 40),
        nested("if(id / n > #, n / id > #, @)", "last", 40),
        nested("coalesce(@, n > #)", "last", 40),
        nested("id / n > # AND (n / id > # OR (@))", "last", 20),
    ] {
        check(json!({"where": sql})).await.succeeds();
    }
    let widened = format!("greatest({}id) AS id", "id, ".repeat(3000));
    check(json!({"select": widened, "sinks": {"out": {"select": widened}}})).await.succeeds();
    let choices = nested("if(id / n > #, 'size #', @)", "'small'", 30);
    let alternatives = nested("@ OR id / n BETWEEN # AND #", "last", 30);
    check(json!({"where": alternatives, "select": format!("{choices} AS size")})).await.succeeds();
}

#[tokio::test]
async fn a_schema_may_nest_40_levels() {
    let opening = r#"{"type":"struct","fields":[{"name":"a","nullable":true,"type":"#;
    let closing = "}]}";
    let nesting = |levels| with_table(&format!("{}\"long\"{}", opening.repeat(levels), closing.repeat(levels)));
    capped(&nesting(40), &["describe", "t"]).await.succeeds();
    capped(&nesting(50_000), &["describe", "t"]).await.ends(1, &["40 levels"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_profile_and_a_reply_that_never_end_are_refused() {
    let project = Project::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    capped(&project, &["describe", "/dev/zero#a.b.c"]).await.ends(2, &["larger than 1 MiB"]);
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let profile = json!({"shareCredentialsVersion": 1, "endpoint": endpoint, "bearerToken": "t"});
    project.write("config.share", profile.to_string());
    let endless = async || Body::from_stream(stream::repeat_with(|| std::io::Result::Ok(vec![b'['; 1 << 16])));
    tokio::spawn(axum::serve(listener, Router::new().fallback(endless)).into_future());
    capped(&project, &["describe", "config.share#a.b.c"]).await.ends(1, &["a line is longer than 64 MiB"]);
    capped(&project, &["ls", "config.share"]).await.ends(1, &["longer than 64 MiB"]);
}
