//! The schemas with which the kernel is asked to read actions, and the conversion of its Arrow batches to our types.
//!
//! Every field is optional here, because writers leave out some that the protocol requires.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray},
    compute::filter_record_batch,
    datatypes::{Int32Type, Int64Type},
    json::LineDelimitedWriter,
};
use delta_kernel::{
    DeltaResult, Error,
    engine::arrow_expression::evaluate_expression::to_json,
    schema::{ArrayType, DataType, MapType, SchemaRef, StructField, StructType},
};

use crate::{Add, DeletionVector, PartitionValues, commit::Actions};

pub(super) fn schema(fields: impl IntoIterator<Item = StructField>) -> SchemaRef {
    Arc::new(StructType::new_unchecked(fields))
}

pub(super) fn header_fields() -> Vec<StructField> {
    let protocol = [int("minReaderVersion"), int("minWriterVersion"), list("readerFeatures"), list("writerFeatures")];
    let metadata = [
        text("id"),
        text("name"),
        text("description"),
        group("format", [text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        map("configuration"),
        long("createdTime"),
    ];
    vec![group("protocol", protocol), group("metaData", metadata)]
}

pub(super) fn txn_field() -> StructField {
    group("txn", [text("appId"), long("version"), long("lastUpdated")])
}

pub(super) fn add_field() -> StructField {
    let changes_data = StructField::nullable("dataChange", DataType::BOOLEAN);
    let file = [text("path"), map("partitionValues"), long("size"), long("modificationTime"), changes_data];
    group("add", file.into_iter().chain([text("stats"), vector_field()]))
}

pub(super) fn remove_field() -> StructField {
    group("remove", [text("path"), vector_field()])
}

pub(super) fn sidecar_field() -> StructField {
    group("sidecar", [text("path")])
}

fn vector_field() -> StructField {
    let fields = [text("storageType"), text("pathOrInlineDv"), int("offset"), int("sizeInBytes"), long("cardinality")];
    group("deletionVector", fields)
}

fn text(name: &str) -> StructField {
    StructField::nullable(name, DataType::STRING)
}

fn int(name: &str) -> StructField {
    StructField::nullable(name, DataType::INTEGER)
}

fn long(name: &str) -> StructField {
    StructField::nullable(name, DataType::LONG)
}

fn list(name: &str) -> StructField {
    StructField::nullable(name, ArrayType::new(DataType::STRING, true))
}

fn map(name: &str) -> StructField {
    StructField::nullable(name, MapType::new(DataType::STRING, DataType::STRING, true))
}

fn group(name: &str, fields: impl IntoIterator<Item = StructField>) -> StructField {
    StructField::nullable(name, StructType::new_unchecked(fields))
}

/// The batch's actions of these kinds. They are converted through JSON, so that one parser serves for all our types.
pub(super) fn actions(batch: &RecordBatch, kinds: &[&str]) -> DeltaResult<Actions> {
    let columns: Vec<_> = kinds.iter().filter_map(|kind| batch.schema_ref().index_of(kind).ok()).collect();
    let batch = batch.project(&columns)?;
    let has_action = |row| Some(batch.columns().iter().any(|column| column.is_valid(row)));
    let rows: BooleanArray = (0..batch.num_rows()).map(has_action).collect();
    if rows.true_count() == 0 {
        return Ok(Actions::default());
    }
    let mut writer = LineDelimitedWriter::new(Vec::new());
    writer.write(&filter_record_batch(&batch, &rows)?)?;
    Actions::parse(&writer.into_inner()).map_err(Error::generic)
}

/// Each `add`, with the index of its row. These do not go through JSON, which would be slow for so many and would lose
/// the keys of null partition values.
pub(crate) fn adds(batch: &RecordBatch) -> DeltaResult<Vec<(usize, Add)>> {
    let Some(adds) = batch.column_by_name("add").map(AsArray::as_struct) else { return Ok(Vec::new()) };
    let typed_statistics = adds.column_by_name("stats_parsed").map(|typed| to_json(typed)).transpose()?;
    let add = |row| {
        let add = StructRow { array: adds, row };
        let statistics = add.cell("stats").or(typed_statistics.as_ref().filter(|json| json.is_valid(row)));
        Some(Add {
            path: add.text("path")?,
            partition_values: add.map("partitionValues").unwrap_or_default(),
            size: add.long("size")?.try_into().ok()?,
            modification_time: add.long("modificationTime").unwrap_or_default(),
            data_change: add.cell("dataChange").is_none_or(|flags| flags.as_boolean().value(row)),
            stats: statistics.map(|json| json.as_string::<i32>().value(row).to_owned()),
            deletion_vector: match add.cell("deletionVector") {
                Some(vectors) => Some(StructRow { array: vectors.as_struct(), row }.vector()?),
                None => None,
            },
        })
    };
    let incomplete = || Error::generic("an add lacks its path, its size or a part of its deletion vector");
    let rows = (0..adds.len()).filter(|&row| adds.is_valid(row));
    rows.map(|row| Ok((row, add(row).ok_or_else(incomplete)?))).collect()
}

/// One row of a struct, whose fields the kernel has given the types that were asked for.
struct StructRow<'a> {
    array: &'a StructArray,
    row: usize,
}

impl StructRow<'_> {
    /// The field's array, unless it is null in this row.
    fn cell(&self, name: &str) -> Option<&ArrayRef> {
        self.array.column_by_name(name).filter(|column| column.is_valid(self.row))
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(self.cell(name)?.as_string_opt::<i32>()?.value(self.row).to_owned())
    }

    fn long(&self, name: &str) -> Option<i64> {
        Some(self.cell(name)?.as_primitive_opt::<Int64Type>()?.value(self.row))
    }

    fn count(&self, name: &str) -> Option<u32> {
        self.cell(name)?.as_primitive_opt::<Int32Type>()?.value(self.row).try_into().ok()
    }

    fn map(&self, name: &str) -> Option<PartitionValues> {
        let maps = self.cell(name)?.as_map_opt()?;
        let keys = maps.keys().as_string_opt::<i32>()?;
        let values = maps.values().as_string_opt::<i32>()?;
        let entries = maps.value_offsets()[self.row] as usize..maps.value_offsets()[self.row + 1] as usize;
        Some(entries.map(|at| (keys.value(at).into(), values.is_valid(at).then(|| values.value(at).into()))).collect())
    }

    fn vector(&self) -> Option<DeletionVector> {
        Some(DeletionVector {
            storage_type: self.text("storageType")?,
            path_or_inline_dv: self.text("pathOrInlineDv")?,
            offset: self.count("offset"),
            size_in_bytes: self.count("sizeInBytes")?,
            cardinality: self.long("cardinality")?.try_into().ok()?,
        })
    }
}
