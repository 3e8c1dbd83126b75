//! Delta logs that other engines wrote or changed, in the source and in the target.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use crate::project::{Project, merge};

/// A project that mirrors the table `source` to `target`. The test writes the source's log itself, with the columns
/// `id` and `city`.
struct MirroredTable(Project);

impl MirroredTable {
    fn new(sink: Value) -> Self {
        let project = Project::new();
        let mut lake = json!({"type": "delta", "path": "target", "key": ["id"]});
        merge(&mut lake, sink);
        project.pipeline(json!({"source": {"type": "delta", "table": "source"}, "sinks": {"lake": lake}}));
        fs::create_dir_all(project.path("source/_delta_log")).unwrap();
        let mirrored = Self(project);
        mirrored.commit("source", &[json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}), metadata()]);
        mirrored
    }

    fn log_file(&self, table: &str, version: usize, suffix: &str) -> PathBuf {
        self.0.path(format!("{table}/_delta_log/{version:020}.{suffix}"))
    }

    fn newest_version(&self, table: &str) -> Option<usize> {
        (0..100).rfind(|version| self.log_file(table, *version, "json").exists())
    }

    fn commit(&self, table: &str, actions: &[Value]) {
        let file = self.log_file(table, self.newest_version(table).map_or(0, |newest| newest + 1), "json");
        fs::write(file, actions.iter().map(|action| format!("{action}\n")).collect::<String>()).unwrap();
    }

    /// Commits a file of one row to the source.
    fn insert(&self, name: &str, logged_as: &str, id: i64, city: &str) {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
        let rows =
            RecordBatch::try_from_iter([("id", ids), ("city", Arc::new(StringArray::from(vec![city])))]).unwrap();
        let path = self.0.path("source").join(name);
        let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
        let size = fs::metadata(path).unwrap().len();
        self.commit("source", &[json!({"add": {"path": logged_as, "size": size, "dataChange": true}})]);
    }

    async fn deliver(&self, id: i64) {
        self.insert(&format!("{id}.parquet"), &format!("{id}.parquet"), id, "Bern");
        self.0.once().await.succeeds();
    }

    async fn ids(&self, table: &str) -> Vec<i64> {
        let rows = self.0.run(&["read", table, "--format", "json"]).await.succeeds().json_lines();
        let mut ids: Vec<_> = rows.iter().map(|row| row["id"].as_i64().unwrap()).collect();
        ids.sort();
        ids
    }

    /// Sets a property of the target as another engine would.
    fn set_target_property(&self, name: &str, value: &str) {
        let created = fs::read_to_string(self.log_file("target", 0, "json")).unwrap();
        let mut metadata: Value = created.lines().find(|line| line.contains("metaData")).unwrap().parse().unwrap();
        metadata["metaData"]["configuration"][name] = value.into();
        self.commit("target", &[metadata]);
    }

    fn target_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.0.path("target")).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('_')).collect()
    }
}

fn metadata() -> Value {
    let field = |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let schema = json!({"type": "struct", "fields": [field("id", "long"), field("city", "string")]});
    json!({"metaData": {"id": "source", "schemaString": schema.to_string()}})
}

fn no_history() -> Value {
    json!({"maintenance": {"retain": "1ns"}})
}

#[tokio::test]
async fn a_file_is_removed_however_its_path_is_spelt() {
    let table = MirroredTable::new(json!({}));
    let absolute = format!("file://{}/c.parquet", table.0.path("source").display());
    let spellings = [
        ("old town.parquet", "old%20town.parquet", "old town.parquet"),
        ("b.parquet", "./b.parquet", "b%2Eparquet"),
        ("c.parquet", absolute.as_str(), "c.parquet"),
    ];
    for ((name, added, _), id) in spellings.iter().zip(1..) {
        table.insert(name, added, id, "Bern");
    }
    table.deliver(4).await;
    for ((_, _, removed), id) in spellings.iter().zip(1..) {
        table.commit("source", &[json!({"remove": {"path": removed, "dataChange": true}})]);
        table.0.once().await.succeeds();
        assert_eq!(table.ids("target").await, Vec::from_iter(id + 1..=4), "{removed}");
        assert_eq!(table.ids("source").await, Vec::from_iter(id + 1..=4), "{removed}");
    }
}

#[tokio::test]
async fn a_half_written_checkpoint_is_passed_over_and_no_commit_is_deleted_on_its_word() {
    let table = MirroredTable::new(no_history());
    table.deliver(1).await;
    table.0.run(&["maintain", "p.yaml"]).await.succeeds();
    table.deliver(2).await;
    for name in ["source", "target"] {
        let version = table.newest_version(name).unwrap();
        fs::write(table.log_file(name, version, "checkpoint.parquet"), b"PAR1 and the writer died here").unwrap();
        table.0.write(&format!("{name}/_delta_log/_last_checkpoint"), json!({"version": version}).to_string());
        assert_eq!(table.ids(name).await, [1, 2]);
    }
    table.0.run(&["maintain", "p.yaml"]).await.succeeds();
    table.deliver(3).await;
    assert_eq!(table.ids("target").await, [1, 2, 3]);

    fs::remove_file(table.log_file("source", 0, "json")).unwrap();
    table.0.run(&["read", "source"]).await.ends(1, &["checkpoint.parquet is damaged", "backup"]);
}

#[tokio::test]
async fn vacuum_stops_at_a_retention_that_it_cannot_read() {
    for property in ["delta.deletedFileRetentionDuration", "delta.logRetentionDuration"] {
        let table = MirroredTable::new(no_history());
        table.deliver(1).await;
        table.deliver(2).await;
        let before = table.target_files();
        table.set_target_property(property, "a fortnight");
        let output = table.0.run(&["maintain", "p.yaml"]).await;
        assert!(output.code != Some(0) && output.stderr.contains(property), "{output:?}");
        assert!(before.iter().all(|file| file.exists()) && table.log_file("target", 0, "json").exists());
        table.set_target_property(property, "interval 0 hours");
        table.0.run(&["maintain", "p.yaml"]).await.succeeds();
        assert!(!before.iter().any(|file| file.exists()));
    }
}

#[tokio::test]
async fn old_sidecars_are_deleted_once_no_checkpoint_names_them() {
    let table = MirroredTable::new(json!({}));
    table.deliver(1).await;
    table.0.run(&["maintain", "p.yaml"]).await.succeeds();
    // The classic checkpoint becomes the sidecar of a V2 one.
    let version = table.newest_version("target").unwrap();
    let sidecar = |name: &str| table.0.path(format!("target/_delta_log/_sidecars/{name}.parquet"));
    fs::create_dir(table.0.path("target/_delta_log/_sidecars")).unwrap();
    fs::rename(table.log_file("target", version, "checkpoint.parquet"), sidecar("named")).unwrap();
    let size = fs::metadata(sidecar("named")).unwrap().len();
    let created = fs::read_to_string(table.log_file("target", 0, "json")).unwrap();
    let manifest = format!(
        "{created}{}\n",
        json!({"sidecar": {"path": "named.parquet", "sizeInBytes": size, "modificationTime": 0}})
    );
    fs::write(table.log_file("target", version, "checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"), manifest)
        .unwrap();
    for name in ["new", "old"] {
        fs::copy(sidecar("named"), sidecar(name)).unwrap();
    }
    for name in ["named", "old"] {
        File::open(sidecar(name)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(2 * 86_400)).unwrap();
    }

    table.0.run(&["maintain", "p.yaml"]).await.succeeds();
    assert_eq!(["named", "new", "old"].map(|name| sidecar(name).exists()), [true, true, false]);
    assert_eq!(table.ids("target").await, [1]);
}

#[tokio::test]
async fn no_partition_folder_ends_in_a_dot() {
    let table = MirroredTable::new(json!({}));
    let sink = |kind, path| json!({"type": kind, "path": path, "mode": "append", "partition_by": ["city"]});
    let sinks = json!({"lake": sink("delta", "target"), "files": sink("parquet", "files")});
    table.0.pipeline(json!({"source": {"type": "delta", "table": "source"}, "sinks": sinks}));
    table.insert("a.parquet", "a.parquet", 1, "Acme Inc.");
    // The Delta sink shortens a long folder name. This one is cut right at its dot.
    table.insert("b.parquet", "b.parquet", 2, &format!("{}.com", "x".repeat(94)));
    table.0.once().await.succeeds();
    assert!(table.0.path("files/city=Acme%20Inc%2E").is_dir());
    let folders = table.target_files();
    assert!(
        folders.len() == 2 && folders.iter().all(|folder| folder.to_str().unwrap().ends_with("%2E")),
        "{folders:?}"
    );
}

#[tokio::test]
async fn a_mirror_that_another_engine_emptied_stops_until_it_is_reset() {
    for (operation, parameters) in [
        ("TRUNCATE", json!({})),
        ("DELETE", json!({"predicate": "[\"true\"]"})),
        ("WRITE", json!({"mode": "Overwrite"})),
        ("CLONE", json!({})),
        ("STREAMING UPDATE", json!({"outputMode": "Complete"})),
    ] {
        let table = MirroredTable::new(json!({}));
        table.deliver(1).await;
        let compaction = json!({"commitInfo": {"operation": "WRITE", "operationParameters": {"mode": "Overwrite"}}});
        table.commit("target", &[compaction]);
        table.0.once().await.succeeds();
        let file = table.target_files().remove(0);
        let remove = json!({"remove": {"path": file.file_name().unwrap().to_str(), "dataChange": true}});
        table.commit(
            "target",
            &[json!({"commitInfo": {"operation": operation, "operationParameters": parameters}}), remove],
        );
        table.0.once().await.ends(1, &[operation, "deltatap reset"]);
        table.0.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
        table.deliver(2).await;
        assert_eq!(table.ids("target").await, [1, 2]);
    }
}

#[tokio::test]
async fn a_restore_is_noticed_after_its_commit_was_cleaned_up_and_a_compaction_is_not_taken_for_one() {
    for is_restore in [false, true] {
        let table = MirroredTable::new(json!({}));
        table.deliver(1).await;
        table.deliver(2).await;
        if is_restore {
            let name = |file: &PathBuf| file.file_name().unwrap().to_str().unwrap().to_owned();
            let removes = table.target_files().into_iter().map(|file| json!({"remove": {"path": name(&file)}}));
            table.commit(
                "target",
                &removes.chain([json!({"commitInfo": {"operation": "RESTORE"}})]).collect::<Vec<_>>(),
            );
        }
        table.commit("target", &[json!({"commitInfo": {"operation": "VACUUM END"}})]);
        table.0.run(&["maintain", "p.yaml"]).await.succeeds();
        for version in 0..table.newest_version("target").unwrap() {
            fs::remove_file(table.log_file("target", version, "json")).unwrap();
        }
        match is_restore {
            true => table.0.once().await.ends(1, &["deltatap reset"]),
            false => table.0.once().await.succeeds(),
        };
    }
}
