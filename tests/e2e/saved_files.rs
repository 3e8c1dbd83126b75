//! Pipeline files and profiles as people really save and type them. Each must be read as it was meant, or be refused
//! with the cause.

use std::fs;

use deltatap_synth::Features;
use serde_json::json;

use crate::project::Project;

const CLEAN: &str = "\
name: orders
source:
  type: sharing
  table: config.share#shop.sales.orders
  poll: 1s
  start: {version: 2}
where: id > 0
select: [id, status]
sinks:
  screen:
    type: console
    format: json
    key: [id, status]
";

async fn shop() -> Project {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    (0..2).for_each(|_| orders.append(3).unwrap());
    project
}

async fn output_of(project: &Project, text: &str) -> String {
    project.write("p.yaml", text);
    let stdout = project.once().await.succeeds().stdout;
    fs::remove_dir_all(project.path(".deltatap")).unwrap();
    stdout
}

#[tokio::test(flavor = "multi_thread")]
async fn untidy_files_deliver_the_same_rows() {
    let project = shop().await;
    let expected = output_of(&project, CLEAN).await;
    assert_eq!(expected.lines().count(), 3);
    fs::create_dir(project.path("données #1 100%")).unwrap();
    let wide = format!("\u{feff}{}\r\n", project.read("config.share"));
    project.write("données #1 100%/a b.share", wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for text in [
        format!("\u{feff}---\r\n{}---\r\n", CLEAN.replace('\n', " \t\r\n")),
        CLEAN.to_uppercase().replace("CONFIG.SHARE", "config.share"),
        CLEAN.replace("{version: 2}", "{version: \"02\"}").replace("1s", "1 Second"),
        CLEAN.replacen("[id, status]", "id, status", 1),
        CLEAN.replace("select: [id, status]", "select: [\n  id,\n  status,\n]"),
        CLEAN.replace(": ", ":\t"),
        format!("{CLEAN}    batch:\n    # every: 1m\ncheckpoint:\n"),
        CLEAN.replace("id > 0", "id\u{a0}> 0"),
        CLEAN.replace("config.share#shop.sales.orders", "'données #1 100%/a b.share#shop.sales.orders'"),
        CLEAN.replace("    format: json\n", "    <<: {format: json, type: http}\n"),
    ] {
        assert_eq!(output_of(&project, &text).await, expected, "{text}");
    }
}

#[tokio::test]
async fn text_that_looks_like_a_number_stays_as_typed() {
    let project = Project::new();
    for name in ["007", "1.10", "1e3", "0x1F", "True", "no"] {
        let source = json!({"type": "delta", "table": "t"});
        project.write("p.yaml", format!("name: {name}\nsource: {source}\nsinks:\n  {name}: {{type: console}}\n"));
        let plan = project.run(&["check", "--offline", "p.yaml"]).await.succeeds().stdout;
        assert!(plan.starts_with(&format!("{name}/{name}/t\n")), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_read_as_meant_is_refused_with_its_line_and_cause() {
    let project = shop().await;
    let check = async |text: Vec<u8>| {
        project.write("p.yaml", text);
        project.run(&["check", "p.yaml"]).await
    };
    for (from, to, phrases) in [
        ("id > 0", "!flag", ["p.yaml:7", "quotes"]),
        ("id > 0", "status = ‘paid’", ["p.yaml:7", "straight"]),
        ("name: orders", "name: “orders”", ["p.yaml:1", "typographic quotes"]),
        ("select: [id, status]", "select: *", ["p.yaml:8", "starts with *"]),
        ("select: [id, status]", "select: [round(id, 2)]", ["p.yaml:8", "has a comma"]),
        ("key: [id, status]", "key: id, status", ["p.yaml:13", "`[id, status]`"]),
        ("key: [id, status]", "only: insert, delete", ["p.yaml:13", "in brackets"]),
        ("poll: 1s", "exclude: a, b", ["p.yaml:5", "as a list"]),
        ("  poll", "\tpoll", ["p.yaml:5", "indent with spaces"]),
        ("  poll", "\u{a0}\u{a0}poll", ["p.yaml:5", "non-breaking space"]),
        ("poll: ", "poll:\u{a0}", ["p.yaml:5", "non-breaking space"]),
        ("  screen:", "  - screen:", ["p.yaml:9", "found a list"]),
        ("poll: 1s", "poll: 0,5s", ["p.yaml:5", "`0.1s`"]),
        ("version: 2", "timestamp: 01/02/2026", ["p.yaml:6", "year first"]),
        ("where: id > 0", "name: other", ["p.yaml:7", "first on line 1"]),
        ("where: id > 0", "---\nwhere: id > 0", ["p.yaml:8", "second document"]),
    ] {
        check(CLEAN.replacen(from, to, 1).into()).await.ends(2, &phrases);
    }
    for mark in ["\u{feff}", ""] {
        let wide = format!("{mark}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        check(wide).await.ends(2, &["UTF-16", "as UTF-8"]);
    }
}
