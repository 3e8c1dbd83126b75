//! Compares how deltatap reads a Delta log with how the `deltalake` crate does.
//!
//! They agree on sound tables. Each other test shows a log that `deltalake` refuses or misreads, which is why deltatap
//! has code of its own for that case.

use std::{fs, path::Path};

use deltalake_core::{DeltaResult, open_table};
use deltatap_delta_log::{DeltaLog, file_identity};
use deltatap_storage::Location;
use deltatap_testkit::{corpus, services::python};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Each file's decoded path, size and number of deleted rows.
type Files = Vec<(String, u64, u64)>;

async fn theirs(table: &Path) -> DeltaResult<Files> {
    let table = open_table(reqwest::Url::from_directory_path(table).unwrap()).await?;
    let deleted = |file: &deltalake_core::kernel::LogicalFileView| {
        file.deletion_vector_descriptor().map_or(0, |vector| vector.cardinality as u64)
    };
    let files = table.snapshot()?.log_data().into_iter();
    let mut files: Files = files.map(|file| (file.path().into_owned(), file.size() as u64, deleted(&file))).collect();
    files.sort();
    Ok(files)
}

/// Loads the oldest version and moves it along commit by commit, as a sink does. That must equal a fresh load.
async fn ours(table: &Path) -> deltatap_core::Result<Files> {
    let log = DeltaLog::new(Location::local(table)?);
    let mut followed = log.snapshot(Some(log.earliest_version().await?)).await?;
    log.update(&mut followed, None).await?;
    let files = |snapshot: deltatap_delta_log::Snapshot| -> Files {
        let file = |add: deltatap_delta_log::Add| {
            (
                file_identity(log.location(), &add.path),
                add.size,
                add.deletion_vector.map_or(0, |vector| vector.cardinality),
            )
        };
        snapshot.into_files().map(file).collect()
    };
    let loaded = files(log.snapshot(None).await?);
    assert_eq!(files(followed), loaded);
    Ok(loaded)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the corpus: run tests/run"]
async fn every_corpus_table_has_the_files_that_deltalake_finds() {
    for entry in corpus::index() {
        let table = corpus::unpack(&entry.name);
        assert_eq!(ours(&table.table()).await.unwrap(), theirs(&table.table()).await.unwrap(), "{}", entry.name);
    }
}

fn add(path: &str) -> Value {
    json!({"add": {"path": path, "size": 1, "partitionValues": {}, "modificationTime": 0, "dataChange": true}})
}

/// A sound table with one column of `column_type` and one data file, `a b`. The files in `more` are added to its log.
fn table(column_type: &str, more: &[(&str, String)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let column = json!({"name": "x", "type": column_type, "nullable": true, "metadata": {}});
    let metadata = json!({"metaData": {"id": "t", "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": [column]}).to_string(), "partitionColumns": [],
        "configuration": {}}});
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
    fs::create_dir(folder.path().join("_delta_log")).unwrap();
    let first = ("00000000000000000000.json", format!("{protocol}\n{metadata}\n{}\n", add("a%20b")));
    for (name, contents) in [&first].into_iter().chain(more) {
        fs::write(folder.path().join("_delta_log").join(name), contents).unwrap();
    }
    folder
}

const NEXT: &str = "00000000000000000001.json";

#[tokio::test(flavor = "multi_thread")]
async fn deltalake_refuses_logs_that_can_be_read() {
    assert_eq!(theirs(table("long", &[]).path()).await.unwrap().len(), 1);
    for (why, files, table) in [
        ("an unknown type", 1, table("quaternion", &[])),
        ("a stale hint", 1, table("long", &[("_last_checkpoint", r#"{"version":9,"size":1}"#.into())])),
        ("half a checkpoint", 1, table("long", &[("00000000000000000000.checkpoint.parquet", "PAR1".into())])),
        ("a missing field", 2, table("long", &[(NEXT, json!({"add": {"path": "c", "size": 1}}).to_string())])),
        ("a byte-order mark", 2, table("long", &[(NEXT, format!("\u{feff}{}", add("c")))])),
    ] {
        assert!(theirs(table.path()).await.is_err(), "{why}");
        assert_eq!(ours(table.path()).await.unwrap().len(), files, "{why}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn deltalake_keeps_a_file_that_was_removed_under_another_spelling() {
    let table = table("long", &[(NEXT, json!({"remove": {"path": "a b", "dataChange": true}}).to_string())]);
    assert_eq!(theirs(table.path()).await.unwrap().len(), 1);
    assert_eq!(ours(table.path()).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn deltalake_takes_a_commit_that_is_still_being_copied_for_an_empty_one() {
    let table = table("long", &[(NEXT, String::new())]);
    assert_eq!(theirs(table.path()).await.unwrap().len(), 1);
    assert_eq!(ours(table.path()).await.unwrap_err().kind(), deltatap_core::ErrorKind::Transient);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python: run tests/run"]
async fn deltalake_misreads_a_late_int96_bound_in_a_checkpoint() {
    let table = table("timestamp", &[]);
    let script = "import datetime, json, sys, pyarrow as pa, pyarrow.parquet as pq
log = sys.argv[1] + '/_delta_log/00000000000000000000'
protocol, metadata, add = map(json.loads, open(log + '.json'))
metadata['metaData']['configuration'] = {'delta.checkpoint.writeStatsAsJson': 'false'}
add['add']['stats_parsed'] = {'numRecords': 1, 'maxValues': {'x': datetime.datetime(9999, 1, 1, tzinfo=datetime.UTC)}}
text, long, entries = pa.string(), pa.int64(), pa.map_(pa.string(), pa.string())
statistics = pa.struct({'numRecords': long, 'maxValues': pa.struct({'x': pa.timestamp('us', 'UTC')})})
schema = pa.schema({
    'protocol': pa.struct({'minReaderVersion': pa.int32(), 'minWriterVersion': pa.int32()}),
    'metaData': pa.struct({'id': text, 'format': pa.struct({'provider': text, 'options': entries}),
        'schemaString': text, 'partitionColumns': pa.list_(text), 'configuration': entries}),
    'add': pa.struct({'path': text, 'size': long, 'partitionValues': entries, 'modificationTime': long,
        'dataChange': pa.bool_(), 'stats_parsed': statistics})})
rows = pa.Table.from_pylist([protocol, metadata, add], schema)
pq.write_table(rows, log + '.checkpoint.parquet', use_deprecated_int96_timestamps=True, store_schema=False)";
    assert!(python().args(["-c", script]).arg(table.path()).status().unwrap().success());

    let theirs = open_table(reqwest::Url::from_directory_path(table.path()).unwrap()).await.unwrap();
    let theirs = theirs.snapshot().unwrap().log_data().into_iter().next().unwrap().stats().unwrap();
    assert!(theirs.contains("numRecords") && !theirs.contains("9999-01-01"), "{theirs}");
    let ours = DeltaLog::new(Location::local(table.path()).unwrap()).snapshot(None).await.unwrap();
    assert!(ours.files().all(|file| file.stats.as_ref().unwrap().contains("9999-01-01")), "{ours:?}");
    println!("{theirs}");
}
