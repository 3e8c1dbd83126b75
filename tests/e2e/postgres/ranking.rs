//! Which of a key's rows wins, when `order_by` ties or is of an awkward type.

use super::*;

/// Each is inserted by a version of its own. The greatest, 100, is neither the last to arrive nor the greatest as text.
const IDS: [i64; 6] = [9, -30, 100, 20, -4, 7];
const SPECIAL: &str = "CASE id WHEN 100 THEN -CAST('NaN' AS DOUBLE) WHEN 20 THEN CAST('inf' AS DOUBLE) ELSE 1 END";
/// The zeros tie, so the id decides.
const ZEROS: &str = "CASE WHEN id = 100 THEN CAST('-0.0' AS DOUBLE) ELSE CAST(0 AS DOUBLE) END";
const DAY: &str = "date_from_unix_date(id * 40000)";

/// Expressions for which the id 100 must win. Some come with a type: the user has then made the column, of that type.
fn values() -> Vec<(String, Option<&'static str>)> {
    [
        ("make_array(id)", None),
        ("make_array(id)", Some("integer[]")),
        ("make_array(amount, NULL)", Some("numeric[]")),
        ("make_array(make_array(NULL, amount))", Some("text")),
        ("named_struct('zz', id, 'a', -id)", None),
        (&format!("named_struct('day', {DAY})"), Some("json")),
        ("map_from_arrays(make_array('b', 'aa'), make_array(-id, id))", None),
        ("CASE id WHEN 100 THEN 'a' ELSE 'B' END", Some(r#"text COLLATE "und-x-icu""#)),
        (SPECIAL, None),
        (&format!("make_array({SPECIAL})"), None),
        (ZEROS, None),
    ]
    .map(|(value, column)| (value.to_owned(), column))
    .into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn the_winner_is_the_same_in_every_sink_however_the_changes_are_batched() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let mut sinks = json!({});
    let mut tables = Vec::new();
    let mut folders = Vec::new();
    for (number, (value, column)) in values().into_iter().enumerate() {
        for order_by in ["tie", "value"] {
            let name = format!("by_{order_by}_{number}");
            let select = format!("0 AS k, 0 AS tie, {value} AS value, id");
            if order_by == "value" && column == Some("text") && value.contains("array") {
                continue;
            }
            if let Some(column) = column {
                db.execute(&format!("CREATE TABLE {name} (value {column})")).await;
            } else if order_by == "tie" {
                let folder = format!("lake_{number}");
                sinks[&folder] =
                    json!({"type": "delta", "path": folder, "select": select, "key": "k", "order_by": "tie"});
                folders.push(folder);
            }
            sinks[&name] =
                into_postgres(&db, json!({"table": name, "select": select, "key": "k", "order_by": order_by}));
            tables.push(name);
        }
    }
    project.pipeline(json!({"sinks": sinks}));
    let assert_winners = async || {
        for table in &tables {
            assert_eq!(db.rows(&format!("SELECT id FROM {table}")).await, ["100"], "{table}");
        }
        for folder in &folders {
            let rows = project.run(&["read", folder, "--format", "json"]).await.succeeds().json_lines();
            assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["id"])), [100], "{folder}");
        }
    };
    for id in IDS {
        orders.insert(vec![order(id)]).unwrap();
        project.once().await.succeeds();
        project.run(&["verify", "p.yaml"]).await.succeeds();
    }
    assert_winners().await;
    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    project.once().await.succeeds();
    assert_winners().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn many_ties_and_their_retractions_leave_what_a_reload_would() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    // An update raises `times`, so an updated winner is never overtaken by a row that the mirror did not keep.
    let select = "id % 1500 AS k, make_array(updated_at) AS times, make_array(amount) AS amounts, id";
    let sink = |table, order_by| into_postgres(&db, json!({"table": table, "key": "k", "order_by": order_by}));
    let sinks = json!({"tied": sink("tied", "k"), "nested": sink("nested", "amounts")});
    project.pipeline(json!({"source": {"on_history_lost": "resync"}, "select": select, "sinks": sinks}));
    for step in 0..6 {
        if step < 3 { orders.append(1500) } else { orders.update(2) }.unwrap();
        project.once().await.succeeds();
        let found = project.run(&["verify", "p.yaml", "--format", "json"]).await.json_lines();
        let is_equal = |stream: &Value| stream["result"] == "equal";
        assert!(found.len() == 2 && found.iter().all(is_equal), "{step}: {found:?}");
    }
}
