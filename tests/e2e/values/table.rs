//! A table that a test writes itself, a file at a time, so that its files can be as odd as other engines make them.

use std::{fs, path::PathBuf};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use parquet::{
    arrow::{ArrowSchemaConverter, ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, ConvertedType, Type as PhysicalType},
    file::{metadata::KeyValue, properties::WriterProperties},
    schema::types::{SchemaDescriptor, Type, TypePtr},
};
use serde_json::{Value, json};

use crate::project::Project;

pub(super) struct Table {
    folder: PathBuf,
    commits: u64,
    files: u64,
}

/// How a file differs from a plain one.
#[derive(Default, Clone, Copy)]
pub(super) struct Quirks<'a> {
    pub footer: &'a [(&'a str, &'a str)],
    /// Binary columns are labelled as text, whatever they hold.
    pub bytes_as_text: bool,
}

pub(super) fn field(name: &str, data_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": data_type.into(), "nullable": true, "metadata": {}})
}

pub(super) fn structure(fields: &[Value]) -> Value {
    json!({"type": "struct", "fields": fields})
}

pub(super) fn ids(ids: impl IntoIterator<Item = i64>) -> (&'static str, ArrayRef) {
    ("id", std::sync::Arc::new(Int64Array::from_iter_values(ids)))
}

impl Table {
    /// Its columns are `id` and then `fields`.
    pub(super) fn create(project: &Project, name: &str, fields: &[Value], partition_by: &[&str]) -> Self {
        let mut table = Self { folder: project.path(name), commits: 0, files: 0 };
        fs::create_dir_all(table.folder.join("_delta_log")).unwrap();
        let schema = structure(&[&[field("id", "long")], fields].concat()).to_string();
        table.commit(&[
            json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
            json!({"metaData": {
                "id": name, "format": {"provider": "parquet", "options": {}}, "schemaString": schema,
                "partitionColumns": partition_by, "configuration": {},
            }}),
        ]);
        table
    }

    pub(super) fn commit(&mut self, actions: &[Value]) {
        let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
        fs::write(self.folder.join(format!("_delta_log/{:020}.json", self.commits)), lines).unwrap();
        self.commits += 1;
    }

    /// Commits one file, and gives the body of its action.
    pub(super) fn append(&mut self, columns: Vec<(&str, ArrayRef)>, quirks: Quirks<'_>) -> Value {
        let file = self.file(columns, quirks);
        self.commit(&[json!({"add": file})]);
        file
    }

    pub(super) fn file(&mut self, columns: Vec<(&str, ArrayRef)>, quirks: Quirks<'_>) -> Value {
        let nullable = columns.into_iter().map(|(name, column)| (name, column, true));
        let rows = RecordBatch::try_from_iter_with_nullable(nullable).unwrap();
        let footer = quirks.footer.iter().map(|(key, value)| KeyValue::new(key.to_string(), value.to_string()));
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_key_value_metadata(Some(footer.collect()));
        let mut schema = ArrowSchemaConverter::new().convert(&rows.schema()).unwrap();
        if quirks.bytes_as_text {
            schema = SchemaDescriptor::new(labelled_as_text(&schema.root_schema_ptr()));
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(schema)
            .with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
        writer.write(&rows).unwrap();
        let bytes = writer.into_inner().unwrap();
        self.files += 1;
        let path = format!("{}.parquet", self.files);
        fs::write(self.folder.join(&path), &bytes).unwrap();
        json!({"path": path, "size": bytes.len(), "dataChange": true, "partitionValues": {}, "modificationTime": 0})
    }
}

fn labelled_as_text(node: &TypePtr) -> TypePtr {
    match &**node {
        Type::GroupType { basic_info, fields } => {
            Type::GroupType { basic_info: basic_info.clone(), fields: fields.iter().map(labelled_as_text).collect() }
                .into()
        }
        Type::PrimitiveType { basic_info, physical_type: PhysicalType::BYTE_ARRAY, .. } => {
            let text = Type::primitive_type_builder(node.name(), PhysicalType::BYTE_ARRAY);
            text.with_repetition(basic_info.repetition())
                .with_converted_type(ConvertedType::UTF8)
                .build()
                .unwrap()
                .into()
        }
        Type::PrimitiveType { .. } => node.clone(),
    }
}
