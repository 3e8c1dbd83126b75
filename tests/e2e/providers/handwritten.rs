//! A table whose log a test writes action by action, in the project's folder `orders`. Its columns are longs unless the
//! test says otherwise.

use std::{fs, path::PathBuf, sync::Arc};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use deltatap_server::SharedTable;
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use crate::project::Project;

pub(super) struct Handwritten {
    pub root: PathBuf,
    next: u64,
}

impl Handwritten {
    /// A project that shares a table whose version 0 has the reader `features` and `metadata`.
    pub(super) async fn shared(features: &[&str], metadata: Value) -> (Project, Self) {
        let mut project = Project::new();
        let mut table = Self { root: project.path("orders"), next: 0 };
        fs::create_dir_all(table.root.join("_delta_log")).unwrap();
        let protocol = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
        table.commit([json!({"protocol": protocol}), metadata]);
        project.share([SharedTable::local("shop.sales.orders", &table.root).unwrap()]).await;
        (project, table)
    }

    pub(super) fn commit(&mut self, actions: impl IntoIterator<Item = Value>) {
        let lines: String = actions.into_iter().map(|action| format!("{action}\n")).collect();
        fs::write(self.root.join(format!("_delta_log/{:020}.json", self.next)), lines).unwrap();
        self.next += 1;
    }

    /// Writes a data file, and returns the body of an action for it.
    pub(super) fn file(&self, name: &str, columns: &[(&str, &[i64])]) -> Value {
        let arrays =
            columns.iter().map(|(name, values)| (name, Arc::new(Int64Array::from(values.to_vec())) as ArrayRef));
        self.file_of(name, RecordBatch::try_from_iter(arrays).unwrap())
    }

    pub(super) fn file_of(&self, name: &str, batch: RecordBatch) -> Value {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        let bytes = writer.into_inner().unwrap();
        fs::write(self.root.join(name), &bytes).unwrap();
        json!({"path": name, "size": bytes.len(), "modificationTime": 0, "dataChange": true, "partitionValues": {}})
    }
}

/// A `metaData` action. Each of `columns` is a name and that field's metadata.
pub(super) fn metadata(id: &str, columns: &[(&str, Value)], configuration: Value) -> Value {
    let fields = columns.iter().map(|(name, metadata)| field(name, "long", metadata.clone()));
    metadata_of(id, fields.collect(), configuration)
}

pub(super) fn field(name: &str, data_type: &str, metadata: Value) -> Value {
    json!({"name": name, "type": data_type, "nullable": true, "metadata": metadata})
}

pub(super) fn metadata_of(id: &str, fields: Vec<Value>, configuration: Value) -> Value {
    let schema = json!({"type": "struct", "fields": fields});
    json!({"metaData": {
        "id": id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema.to_string(),
        "partitionColumns": [],
        "configuration": configuration,
    }})
}
