//! A table written action by action. Version N is committed at minute N of 1970.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use roaring::RoaringTreemap;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Table {
    folder: TempDir,
    pub next: u64,
    files: u32,
}

impl Table {
    /// Version 0 has no files.
    pub(crate) fn new(metadata: Value) -> Self {
        Self::with_features(&[], metadata)
    }

    pub(crate) fn with_features(features: &[&str], metadata: Value) -> Self {
        let mut table = Self { folder: TempDir::new().unwrap(), next: 0, files: 0 };
        table.commit([protocol(features), metadata]);
        table
    }

    /// One version for each list of ids.
    pub(crate) fn of_ids(commits: &[&[i64]]) -> Self {
        let mut table = Self::new(ids_only(true));
        commits.iter().for_each(|ids| drop(table.append(ids)));
        table
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn log_file(&self, version: u64) -> PathBuf {
        self.path().join(format!("_delta_log/{version:020}.json"))
    }

    pub(crate) fn commit(&mut self, actions: impl IntoIterator<Item = Value>) {
        let path = self.log_file(self.next);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, actions.into_iter().map(|action| format!("{action}\n")).collect::<String>()).unwrap();
        File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(60 * self.next)).unwrap();
        self.next += 1;
    }

    pub(crate) fn append(&mut self, ids: &[i64]) -> Value {
        let file = self.ids(ids);
        self.commit([add(&file)]);
        file
    }

    pub(crate) fn ids(&mut self, ids: &[i64]) -> Value {
        self.file([("id", longs(ids))])
    }

    /// Writes a data file, and returns the body of an action for it.
    pub(crate) fn file<const N: usize>(&mut self, columns: [(&str, ArrayRef); N]) -> Value {
        self.file_with(&RecordBatch::try_from_iter(columns).unwrap(), Default::default())
    }

    pub(crate) fn file_with(&mut self, batch: &RecordBatch, properties: WriterProperties) -> Value {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        self.store(writer.into_inner().unwrap())
    }

    pub(crate) fn store(&mut self, bytes: Vec<u8>) -> Value {
        self.files += 1;
        let path = format!("{:05}.parquet", self.files);
        fs::write(self.path().join(&path), &bytes).unwrap();
        json!({"path": path, "size": bytes.len(), "dataChange": true, "partitionValues": {}})
    }

    pub(crate) fn vacuum(&self, file: &Value) {
        fs::remove_file(self.path().join(file["path"].as_str().unwrap())).unwrap();
    }
}

pub(crate) fn longs(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

pub(crate) fn add(file: &Value) -> Value {
    json!({"add": file})
}

pub(crate) fn remove(file: &Value) -> Value {
    json!({"remove": file})
}

pub(crate) fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// The file with an inline deletion vector.
pub(crate) fn masked(file: &Value, rows: impl IntoIterator<Item = u64>) -> Value {
    let rows = RoaringTreemap::from_iter(rows);
    let mut bytes = 1_681_511_377u32.to_le_bytes().to_vec();
    rows.serialize_into(&mut bytes).unwrap();
    let size = bytes.len();
    bytes.resize(size.next_multiple_of(4), 0);
    let vector = json!({"storageType": "i", "pathOrInlineDv": z85::encode(bytes), "sizeInBytes": size, "cardinality": rows.len()});
    with(file.clone(), "deletionVector", vector)
}

pub(crate) fn protocol(features: &[&str]) -> Value {
    match features {
        [] => json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 4}}),
        _ => json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features}}),
    }
}

pub(crate) fn field(name: &str, data_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": data_type.into(), "nullable": true, "metadata": {}})
}

pub(crate) fn mapped(name: &str, data_type: impl Into<Value>, id: u32) -> Value {
    let metadata = json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col-{id}")});
    with(field(name, data_type), "metadata", metadata)
}

pub(crate) fn structure(fields: &[Value]) -> Value {
    json!({"type": "struct", "fields": fields})
}

pub(crate) fn metadata(fields: &[Value], configuration: Value) -> Value {
    json!({"metaData": {"id": "first", "schemaString": structure(fields).to_string(), "configuration": configuration}})
}

pub(crate) fn ids_only(feed: bool) -> Value {
    metadata(&[field("id", "long")], json!({"delta.enableChangeDataFeed": feed.to_string()}))
}
