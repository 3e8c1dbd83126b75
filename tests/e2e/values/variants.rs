//! Variant columns, shredded or not.

use deltatap_testkit::{corpus, services::postgres};
use serde_json::{Value, json};

use super::{
    follow_source, in_order, read,
    spark::spark,
    table::{Table, field, structure},
};
use crate::{model::into_postgres, project::Project};

/// Spark shreds the fields that most rows have. The last object has names that Spark and UTF-8 sort differently.
const OBJECTS: &str = r#"
    (1, '{"n": 1, "price": 1.50, "tags": ["a", "b"], "inner": {"on": true, "ratio": 1e-3}}'),
    (2, '{"n": 70000, "price": 3, "tags": [], "inner": {"on": null}, "rare": [1, [2.5, null], {}]}'),
    (3, '{"n": 5, "price": 12345678901234.125, "inner": {}, "": "no name"}'),
    (4, NULL), (5, '{"n": 2, "😀": 1, "ｚ": 2}')"#;
const SCALARS: &str = r#"(1, '"only \\"text\\""'), (2, 'null')"#;

fn insert(documents: &str, first_id: i64) -> String {
    format!(
        "INSERT INTO @source SELECT /*+ COALESCE(1) */ id + {first_id}, v, array(named_struct('v', v)), 0
         FROM (SELECT id, parse_json(json) AS v FROM VALUES {documents} AS documents(id, json))"
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Spark and Postgres: run tests/run"]
async fn sparks_variants_arrive_as_json_and_as_variants() {
    let project = Project::new();
    let db = postgres().await;
    let create = "CREATE TABLE @source (id LONG, v VARIANT, list ARRAY<STRUCT<v: VARIANT>>, edits INT) USING delta";
    let shred = "ALTER TABLE @source SET TBLPROPERTIES (delta.enableVariantShredding = true)";
    let fill = [create, &insert(OBJECTS, 0), &insert(SCALARS, 10), shred, &insert(OBJECTS, 20), "TABLE @source"];
    let rows = spark(&project, &fill).await;
    let files =
        std::fs::read_dir(project.path("source")).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    assert_eq!(files.filter(|bytes| bytes.windows(11).any(|word| word == b"typed_value")).count(), 1);
    assert_eq!(read(&project, "source", &[]).await, rows);
    let csv = project.run(&["read", "source", "--where", "id = 12", "--select", "v", "--format", "csv"]).await;
    assert_eq!(csv.succeeds().stdout, "v\nnull\n");

    let sinks = json!({
        "lake": {"type": "delta", "path": "mirror", "key": "id"},
        "db": into_postgres(&db, json!({"key": "id"})),
        "screen": {"type": "console", "format": "json", "start": "latest", "select": "id, if(id > 0, v, NULL) AS v"},
    });
    follow_source(&project, json!({"sinks": sinks}));
    project.once().await.succeeds();

    // The update rewrites the first file in shredded form. That must not look like a change of the file's other rows.
    let rows = spark(&project, &["UPDATE @source SET edits = 1 WHERE id = 1", "SELECT * FROM @source"]).await;
    let changes = project.once().await.succeeds().json_lines();
    assert!(changes.len() == 2 && changes.iter().all(|change| change["v"]["price"] == 1.5), "{changes:?}");
    let in_postgres = db.rows("SELECT row_to_json(copy)::text FROM copy").await;
    assert_eq!(in_order(in_postgres.iter().map(|row| serde_json::from_str::<Value>(row).unwrap()).collect()), rows);
    assert_eq!(spark(&project, &["SELECT * FROM @mirror"]).await, rows);

    // The mirror's merges read what Spark has shredded there.
    let rows = spark(
        &project,
        &[
            &shred.replace("@source", "@mirror"),
            "UPDATE @mirror SET edits = edits",
            "DELETE FROM @source WHERE id = 2",
            "SELECT * FROM @source",
        ],
    )
    .await;
    project.once().await.succeeds();
    assert_eq!(read(&project, "mirror", &[]).await, rows);
    project.run(&["verify", "p.yaml"]).await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the corpus: run tests/run"]
async fn a_corpus_variant_is_one_in_a_new_table_and_a_struct_where_the_table_has_one() {
    let project = Project::new();
    let unpacked = corpus::unpack("unshredded-variant");
    let buffers = structure(&[field("metadata", "binary"), field("value", "binary")]);
    Table::create(&project, "old", &[field("v", buffers)], &[]);
    project.pipeline(json!({
        "source": {"type": "delta", "table": unpacked.table()},
        "select": "id, v",
        "sinks": {"old": {"type": "delta", "path": "old"}, "new": {"type": "delta", "path": "new"}},
    }));
    project.once().await.succeeds();
    for (table, data_type) in [("new", "variant"), ("old", "struct<metadata: binary, value: binary>")] {
        let description = project.run(&["describe", table, "--format", "json"]).await.succeeds().json_lines();
        assert_eq!(description[0]["columns"][1]["type"], data_type);
    }
    assert_eq!(read(&project, "new", &["--where", "id = 7"]).await, [json!({"id": 7, "v": {"key": 7}})]);
    assert!(read(&project, "old", &["--where", "id = 7"]).await[0]["v"]["value"].is_string());
}
