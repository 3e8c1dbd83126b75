//! Resuming from positions that older releases stored. Those read some values differently, or stored less.

use std::{fs, path::Path, sync::Arc};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};

use super::{
    both_sources,
    handwritten::{Handwritten, field, metadata, metadata_of},
    mirror, mirrored_json,
};
use crate::project::merge;

const RELOADS: &str = "read differently";

/// Changes the cursor of every position that is stored in a JSON file under `folder`.
fn edit_cursors(folder: &Path, edit: &dyn Fn(&mut Value)) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            edit_cursors(&path, edit);
        } else if let Ok(mut record) = serde_json::from_slice::<Value>(&fs::read(&path).unwrap())
            && let Some(cursor) = record.pointer_mut("/position/cursor")
        {
            edit(cursor);
            fs::write(path, record.to_string()).unwrap();
        }
    }
}

fn as_first_stored(cursor: &mut Value) {
    cursor.as_object_mut().unwrap().retain(|field, _| ["table_id", "version", "columns"].contains(&field.as_str()));
    if let Some(code) = cursor.pointer_mut("/columns/code") {
        *code = "string".into();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_of_values_that_were_read_differently_reloads_once_and_no_other_stream_does() {
    let code = field("code", "string", json!({"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}));
    let definition = metadata_of("first", vec![field("id", "long", json!({})), code], json!({}));
    for source in both_sources() {
        let (project, mut table) = Handwritten::shared(&[], definition.clone()).await;
        let columns: [(_, ArrayRef); 2] =
            [("id", Arc::new(Int64Array::from(vec![1]))), ("code", Arc::new(StringArray::from(vec!["NL"])))];
        table.commit([json!({"add": table.file_of("a.parquet", RecordBatch::try_from_iter(columns).unwrap())})]);
        let sinks = json!({
            "mirror": {"type": "delta", "path": "mirror", "key": "id"},
            "ids": {"type": "delta", "path": "ids", "key": "id", "select": "id"},
            "feed": {"type": "delta", "path": "feed", "mode": "changes"},
        });
        project.pipeline(json!({"source": source, "sinks": sinks}));
        project.once().await.succeeds();
        for folder in ["mirror/_deltatap", "ids/_deltatap", "feed/_deltatap", ".deltatap"] {
            edit_cursors(&project.path(folder), &as_first_stored);
        }

        let mut later = sinks["mirror"].clone();
        merge(&mut later, json!({"start": "latest"}));
        project.pipeline(json!({"source": source, "sinks": {"mirror": later}}));
        project.once().await.ends(1, &["rows from before `start`"]);
        project.pipeline(json!({"source": source, "sinks": sinks}));

        let checked = project.run(&["check", "p.yaml"]).await.succeeds().stdout;
        assert_eq!(checked.matches(RELOADS).count(), 1, "{checked}");
        let log = project.once().await.ends(0, &[RELOADS]).stderr;
        let commits: Vec<_> = log.lines().filter(|line| line.contains("committed")).collect();
        assert!(commits.len() == 1 && commits[0].contains("/mirror/"), "{log}");
        assert_eq!(mirrored_json(&project).await, [json!({"id": 1, "code": "NL  "})]);
        assert!(!project.once().await.succeeds().stderr.contains("committed"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_reloads_when_the_writers_time_zone_moves_its_rows() {
    let fields = vec![field("id", "long", json!({})), field("at", "timestamp", json!({}))];
    let mut definition = metadata_of("first", fields, json!({}));
    definition["metaData"]["partitionColumns"] = json!(["at"]);
    for mut source in both_sources() {
        let (project, mut table) = Handwritten::shared(&[], definition.clone()).await;
        let mut file = table.file("a.parquet", &[("id", &[1])]);
        file["partitionValues"] = json!({"at": "2026-01-31 08:00:00"});
        table.commit([json!({"add": file})]);
        for (zone, time) in [(None, "T08:00"), (Some("America/New_York"), "T13:00")] {
            if let Some(zone) = zone {
                merge(&mut source, json!({"writer_time_zone": zone}));
            }
            mirror(&project, &source);
            project.once().await.succeeds();
            let rows = mirrored_json(&project).await;
            assert!(rows.len() == 1 && rows[0]["at"].as_str().unwrap().contains(time), "{rows:?}");
        }
        assert!(!project.once().await.succeeds().stderr.contains("committed"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_resumes_in_the_order_of_paths_as_the_log_spells_them() {
    let (project, mut table) = Handwritten::shared(&[], metadata("first", &[("id", json!({}))], json!({}))).await;
    // A space sorts before `!`, but its escape `%20` sorts after it.
    let mut escaped = table.file("a b.parquet", &[("id", &[2])]);
    escaped["path"] = "a%20b.parquet".into();
    table.commit([json!({"add": escaped}), json!({"add": table.file("a!.parquet", &[("id", &[1])])})]);
    project.pipeline(json!({
        "source": {"type": "delta", "table": "orders"},
        "sinks": {"screen": {"type": "console", "format": "json"}},
    }));
    project.once().await.succeeds();
    edit_cursors(&project.path(".deltatap"), &|cursor| {
        let half_done = json!({"version": 1, "files": 1, "digest": "e01c1b771df2abbda26c663a138031f3"});
        *cursor = json!({"table_id": "first", "snapshot": half_done, "columns": {"id": "long"}});
    });
    let rows = project.once().await.succeeds().json_lines();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["id"])), [2]);
}
