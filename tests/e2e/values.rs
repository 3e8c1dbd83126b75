//! Values as other engines store them.

mod calendar;
mod chars;
mod column_names;
mod expressions;
mod invalid_text;
mod null_structs;
mod spark;
mod table;
mod unknown_types;
mod variants;
mod zones;

use serde_json::{Value, json};

use crate::project::Project;

/// What `deltatap read` gives, in the order of the rows' text.
async fn read(project: &Project, table: &str, options: &[&str]) -> Vec<Value> {
    let arguments = [&["read", table, "--format", "json"], options].concat();
    in_order(project.run(&arguments).await.succeeds().json_lines())
}

fn in_order(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(Value::to_string);
    rows
}

/// The `id` of each row that passes a filter.
async fn ids_where(project: &Project, table: &str, filter: &str) -> Vec<i64> {
    let rows = read(project, table, &["--where", filter, "--select", "id"]).await;
    rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

/// Writes a pipeline that follows the folder `source`.
fn follow_source(project: &Project, mut settings: Value) {
    crate::project::merge(&mut settings, json!({"source": {"type": "delta", "table": "source"}}));
    project.pipeline(settings);
}
