//! The part of a table's definition that decides how its files are read.

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, FieldRef, Fields, SchemaRef},
};
use deltatap_core::Result;
use deltatap_delta_log::{ColumnMapping, DeltaType, Field, Metadata, Protocol, Schema, WriterZone, value};
use deltatap_variant::is_variant;

use crate::{
    convert::padded,
    names::{FIELD_ID, PHYSICAL_NAME},
};

/// A table's columns, and how its files store them. Two versions with equal `TableSchema`s are read in the same way.
#[derive(Debug, PartialEq)]
pub struct TableSchema {
    /// The columns, without comments or constraints. A field has a physical name or an id only if files go by it.
    pub fields: Vec<Field>,
    /// The same columns, in Arrow's types.
    pub arrow: SchemaRef,
    /// The zone of timestamp partition values that name none, and of old Spark files that name none.
    pub writer_zone: WriterZone,
    /// Whether files may shred variants. If so, rewriting a file can change the bytes of a value.
    pub(crate) may_shred: bool,
    /// In lower case.
    partition_columns: Vec<String>,
    mapping: ColumnMapping,
}

impl TableSchema {
    /// The table as a query would see it. It fails if the table needs a feature that deltatap cannot read.
    pub fn new(protocol: &Protocol, metadata: &Metadata, writer_zone: WriterZone) -> Result<Self> {
        protocol.check_readable()?;
        let mapping = metadata.column_mapping(protocol);
        let mut schema = metadata.schema()?;
        for column in &mut schema.fields {
            column.data_type = column.declared_type();
        }
        let schema = bare_schema(&schema, mapping);
        let mut features = protocol.reader_features.iter().flatten();
        let may_shred = features.any(|feature| feature.to_lowercase().starts_with("variantshredding"));
        let partition_columns = metadata.partition_columns.iter().map(|name| name.to_lowercase()).collect();
        Ok(Self { arrow: schema.to_arrow(), fields: schema.fields, writer_zone, may_shred, partition_columns, mapping })
    }

    /// Some columns of a table without column mapping, for a writer that must put back the values that it reads.
    /// So a `CHAR` is not padded, and a variant that is not shredded keeps its bytes.
    ///
    /// `arrow` must hold columns of [`Schema::to_arrow`], and every file must come with its partition values.
    pub fn for_rewriting(arrow: SchemaRef) -> Self {
        Self {
            fields: delta_fields(arrow.fields()),
            arrow,
            writer_zone: WriterZone::default(),
            may_shred: false,
            partition_columns: Vec::new(),
            mapping: ColumnMapping::None,
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Whether files hold every column under the table's own name, with values that reading does not alter.
    pub fn is_plain(&self) -> bool {
        let is_altered = |data_type: &DeltaType| match data_type {
            DeltaType::Char(_) => true,
            DeltaType::Variant => self.may_shred,
            _ => false,
        };
        self.partition_columns.is_empty()
            && self.mapping == ColumnMapping::None
            && !self.fields.iter().any(|field| field.data_type.contains(&is_altered))
    }

    pub fn is_partition(&self, field: &Field) -> bool {
        self.partition_columns.contains(&field.name.to_lowercase())
    }

    /// A partition value as an array of one element, or `None` if the text is not a value of the column's type.
    pub fn partition_value(&self, field: &Field, text: Option<&str>) -> Option<ArrayRef> {
        let value = value::parse_in(self.writer_zone, text, &field.data_type.to_arrow())?;
        Some(match field.data_type {
            DeltaType::Char(length) => padded(&value, length),
            _ => value,
        })
    }

    /// The writer's zone, if it is not UTC and one of `columns` is a partition column that is read in it.
    pub fn zone_in_use(&self, columns: &[usize]) -> Option<String> {
        let is_moved = columns.iter().any(|&index| self.is_zoned_partition(&self.fields[index]));
        is_moved.then(|| self.writer_zone.to_string())
    }

    /// Whether `field` is a partition column whose values are read in a zone other than UTC.
    pub fn is_zoned_partition(&self, field: &Field) -> bool {
        !self.writer_zone.is_utc() && field.data_type == DeltaType::Timestamp && self.is_partition(field)
    }
}

/// The schema with only what reading depends on, so that a new comment or constraint does not make it another.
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

fn delta_fields(fields: &Fields) -> Vec<Field> {
    let delta_field = |field: &FieldRef| Field {
        name: field.name().clone(),
        data_type: delta_type(field.data_type()),
        nullable: true,
        metadata: serde_json::Map::new(),
    };
    fields.iter().map(delta_field).collect()
}

/// The reverse of [`DeltaType::to_arrow`].
fn delta_type(data_type: &DataType) -> DeltaType {
    use DeltaType::*;
    let inner = |field: &FieldRef| Box::new(delta_type(field.data_type()));
    match data_type {
        variant if is_variant(variant) => Variant,
        DataType::Struct(fields) => Struct(Schema { fields: delta_fields(fields) }),
        DataType::List(element) => Array { element: inner(element), contains_null: true },
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            Map { key: inner(&pair[0]), value: inner(&pair[1]), value_contains_null: true }
        }
        DataType::Decimal128(precision, scale) => Decimal { precision: *precision, scale: *scale as u8 },
        _ => {
            let simple =
                [Boolean, Byte, Short, Integer, Long, Float, Double, String, Binary, Date, Timestamp, TimestampNtz];
            simple.into_iter().find(|simple| simple.to_arrow() == *data_type).unwrap_or(Void)
        }
    }
}
