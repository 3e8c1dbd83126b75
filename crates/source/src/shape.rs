//! What reading needs to know of a table's definition.

use arrow::datatypes::SchemaRef;
use deltatap_core::Result;
use deltatap_delta_log::{ColumnMapping, DeltaType, Field, Schema};

use crate::log::Definition;

pub(crate) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
const FIELD_ID: &str = "delta.columnMapping.id";

/// Versions of equal shape can share a plan.
#[derive(Debug, PartialEq)]
pub(crate) struct Shape {
    /// Without comments or constraints. A physical name or an id is present only where files go by it.
    pub fields: Vec<Field>,
    pub arrow: SchemaRef,
    partition_columns: Vec<String>,
    mapping: ColumnMapping,
}

impl Shape {
    /// Refuses a table that we cannot read.
    pub(crate) fn of(definition: &Definition) -> Result<Self> {
        let Definition { protocol, metadata } = definition;
        protocol.check_readable()?;
        let mapping = metadata.column_mapping(protocol);
        let schema = bare_schema(&metadata.schema()?, mapping);
        let partition_columns = metadata.partition_columns.iter().map(|name| name.to_lowercase()).collect();
        Ok(Self { arrow: schema.to_arrow(), fields: schema.fields, partition_columns, mapping })
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Whether files hold every column, under the table's own names.
    pub(crate) fn is_plain(&self) -> bool {
        self.partition_columns.is_empty() && self.mapping == ColumnMapping::None
    }

    pub(crate) fn is_partition(&self, field: &Field) -> bool {
        self.partition_columns.contains(&field.name.to_lowercase())
    }
}

/// The name in files of one of a shape's fields.
pub(crate) fn physical(field: &Field) -> &str {
    field.physical_name(ColumnMapping::Name)
}

fn bare_schema(schema: &Schema, mapping: ColumnMapping) -> Schema {
    let bare = |field: &Field| {
        let mut metadata = serde_json::Map::new();
        if field.physical_name(mapping) != field.name {
            metadata.insert(PHYSICAL_NAME.into(), field.physical_name(mapping).into());
        }
        if let Some(id) = field.id().filter(|_| mapping == ColumnMapping::Id) {
            metadata.insert(FIELD_ID.into(), id.into());
        }
        Field { name: field.name.clone(), data_type: bare_type(&field.data_type, mapping), nullable: true, metadata }
    };
    Schema { fields: schema.fields.iter().map(bare).collect() }
}

fn bare_type(data_type: &DeltaType, mapping: ColumnMapping) -> DeltaType {
    let bare = |inner| Box::new(bare_type(inner, mapping));
    match data_type {
        DeltaType::Struct(schema) => DeltaType::Struct(bare_schema(schema, mapping)),
        DeltaType::Array { element, .. } => DeltaType::Array { element: bare(element), contains_null: true },
        DeltaType::Map { key, value, .. } => {
            DeltaType::Map { key: bare(key), value: bare(value), value_contains_null: true }
        }
        primitive => primitive.clone(),
    }
}
