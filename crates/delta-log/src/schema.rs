//! A Delta table's schema, and the Arrow types that stand for it.

use std::{collections::HashMap, fmt, sync::Arc};

use arrow::datatypes::{self as arrow_types, DataType, TimeUnit};
use deltatap_core::{Error, Result, change::UTC, column};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value, json};

use crate::declared::{arguments, char_length};

/// Serialises to the JSON that a `schemaString` holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct")]
pub struct Schema {
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: DeltaType,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DeltaType {
    Boolean,
    Byte,
    Short,
    Integer,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    /// Text that is read padded with spaces to this length. See [`Field::declared_type`].
    Char(u32),
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    Variant,
    Void,
    Struct(Schema),
    Array {
        element: Box<DeltaType>,
        contains_null: bool,
    },
    Map {
        key: Box<DeltaType>,
        value: Box<DeltaType>,
        value_contains_null: bool,
    },
    /// A type that we cannot read, as the schema gives it. The table's other columns can still be read.
    Unknown(Value),
}

/// How a table's columns are found in its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnMapping {
    None,
    Name,
    Id,
}

const NAMED_TYPES: [(&str, DeltaType); 14] = [
    ("boolean", DeltaType::Boolean),
    ("byte", DeltaType::Byte),
    ("short", DeltaType::Short),
    ("integer", DeltaType::Integer),
    ("long", DeltaType::Long),
    ("float", DeltaType::Float),
    ("double", DeltaType::Double),
    ("string", DeltaType::String),
    ("binary", DeltaType::Binary),
    ("date", DeltaType::Date),
    ("timestamp", DeltaType::Timestamp),
    ("timestamp_ntz", DeltaType::TimestampNtz),
    ("variant", DeltaType::Variant),
    ("void", DeltaType::Void),
];

impl Schema {
    /// Reads a `schemaString`. An empty one has no columns.
    pub fn parse(json: &str) -> Result<Self> {
        if json.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_str(json).map_err(|cause| {
            Error::failed("cannot read the table's schema")
                .caused_by(cause)
                .help("it must be valid, and may nest 40 levels deep; ask the table's owner to correct it")
        })
    }

    /// Every field is nullable, because a table may drop a constraint and older files may lack a column.
    pub fn to_arrow(&self) -> arrow_types::SchemaRef {
        Arc::new(arrow_types::Schema::new(self.fields.iter().map(Field::to_arrow_column).collect::<Vec<_>>()))
    }

    fn arrow_fields(&self) -> arrow_types::Fields {
        self.fields.iter().map(|field| nullable(&field.name, field.data_type.to_arrow())).collect()
    }
}

impl Field {
    /// The name in files, partition values and statistics.
    pub fn physical_name(&self, mapping: ColumnMapping) -> &str {
        let mapped = self.metadata.get("delta.columnMapping.physicalName").and_then(Value::as_str);
        mapped.filter(|_| mapping != ColumnMapping::None).unwrap_or(&self.name)
    }

    /// The Parquet field id under column mapping.
    pub fn id(&self) -> Option<i64> {
        self.metadata.get("delta.columnMapping.id")?.as_i64()
    }

    /// The column's type, with [`DeltaType::Char`] wherever one was declared.
    pub fn declared_type(&self) -> DeltaType {
        let mut data_type = self.data_type.clone();
        if let Some(declared) = self.metadata.get("__CHAR_VARCHAR_TYPE_STRING").and_then(Value::as_str) {
            restore_chars(&mut data_type, declared);
        }
        data_type
    }

    fn to_arrow_column(&self) -> arrow_types::Field {
        let mut metadata = HashMap::new();
        if let DeltaType::Char(length) = self.declared_type() {
            metadata.insert(column::CHAR_LENGTH.to_owned(), length.to_string());
        }
        if self.data_type.contains(&|inner| matches!(inner, DeltaType::Unknown(_))) {
            metadata.insert(column::UNKNOWN_TYPE.to_owned(), self.data_type.to_string());
        }
        nullable(&self.name, self.data_type.to_arrow()).with_metadata(metadata)
    }
}

impl DeltaType {
    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String | Self::Char(_) => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Variant => deltatap_variant::data_type(),
            Self::Void | Self::Unknown(_) => DataType::Null,
            Self::Struct(schema) => DataType::Struct(schema.arrow_fields()),
            Self::Array { element, .. } => DataType::List(nullable("element", element.to_arrow()).into()),
            Self::Map { key, value, .. } => {
                let pair =
                    vec![nullable("key", key.to_arrow()).with_nullable(false), nullable("value", value.to_arrow())];
                DataType::Map(arrow_types::Field::new_struct("key_value", pair, false).into(), false)
            }
        }
    }

    /// Whether `test` holds for this type, or for any type within it.
    pub fn contains(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Struct(schema) => schema.fields.iter().any(|field| field.data_type.contains(test)),
                Self::Array { element, .. } => element.contains(test),
                Self::Map { key, value, .. } => key.contains(test) || value.contains(test),
                _ => false,
            }
    }

    /// Whether Delta's type widening allows this type to become `wider`. Nested types are not looked into.
    pub fn widens_to(&self, wider: &Self) -> bool {
        use DeltaType::{Byte, Date, Decimal, Double, Float, Integer, Long, Short, TimestampNtz};
        match (self, wider) {
            // Delta's own type for both is `string`.
            (Self::String, Self::Char(_)) => true,
            (Byte, Short) | (Byte | Short, Integer) | (Byte | Short | Integer, Long) => true,
            (Byte | Short | Integer | Float, Double) | (Date, TimestampNtz) => true,
            (Byte | Short | Integer, Decimal { precision, scale }) => precision - scale >= 10,
            (Long, Decimal { precision, scale }) => precision - scale >= 20,
            (Decimal { precision: p, scale: s }, Decimal { precision, scale }) => {
                scale >= s && precision - scale >= p - s
            }
            _ => false,
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        if let Some((_, named)) = NAMED_TYPES.into_iter().find(|(known, _)| *known == name) {
            return Some(named);
        }
        match name.strip_suffix(')')?.split_once('(')? {
            ("char", length) => length.trim().parse().ok().map(Self::Char),
            ("varchar", _) => Some(Self::String),
            ("decimal", arguments) => {
                let (precision, scale) = arguments.split_once(',')?;
                let precision = precision.trim().parse().ok()?;
                let scale = scale.trim().parse().ok()?;
                ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal { precision, scale })
            }
            _ => None,
        }
    }

    fn from_json(json: &Value) -> Result<Self, serde_json::Error> {
        let inner = |key: &str| Self::from_json(&json[key]).map(Box::new);
        let flag = |key: &str| json[key].as_bool().unwrap_or(true);
        Ok(match json.as_str().or(json["type"].as_str()).unwrap_or_default() {
            "struct" => Self::Struct(Schema::deserialize(json)?),
            "array" => Self::Array { element: inner("elementType")?, contains_null: flag("containsNull") },
            "map" => Self::Map {
                key: inner("keyType")?,
                value: inner("valueType")?,
                value_contains_null: flag("valueContainsNull"),
            },
            "udt" => *inner("sqlType")?,
            name => match Self::from_name(name) {
                Some(known) => known,
                None if name.is_empty() || name.starts_with("decimal(") => {
                    return Err(de::Error::custom(format!("invalid type `{name}`")));
                }
                None => Self::Unknown(json.clone()),
            },
        })
    }
}

/// Turns each `String` in `data_type` into a `Char` where the text `declared` has `char(n)` in its place.
fn restore_chars(data_type: &mut DeltaType, declared: &str) {
    match (data_type, &arguments(declared)[..]) {
        (text @ DeltaType::String, _) => {
            if let Some(length) = char_length(declared) {
                *text = DeltaType::Char(length);
            }
        }
        (DeltaType::Array { element, .. }, [declared]) => restore_chars(element, declared),
        (DeltaType::Map { key, value, .. }, [declared_key, declared_value]) => {
            restore_chars(key, declared_key);
            restore_chars(value, declared_value);
        }
        (DeltaType::Struct(schema), declared_fields) => {
            for (name, declared) in declared_fields.iter().filter_map(|field| field.split_once(':')) {
                if let Some(field) = schema.fields.iter_mut().find(|field| field.name == name.trim().trim_matches('`'))
                {
                    restore_chars(&mut field.data_type, declared);
                }
            }
        }
        _ => {}
    }
}

fn nullable(name: &str, data_type: DataType) -> arrow_types::Field {
    arrow_types::Field::new(name, data_type, true)
}

impl<'de> Deserialize<'de> for DeltaType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl Serialize for DeltaType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Struct(schema) => schema.serialize(serializer),
            Self::Array { element, contains_null } => {
                json!({"type": "array", "elementType": element, "containsNull": contains_null}).serialize(serializer)
            }
            Self::Map { key, value, value_contains_null } => {
                json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": value_contains_null})
                    .serialize(serializer)
            }
            Self::Unknown(json) => json.serialize(serializer),
            primitive => serializer.collect_str(primitive),
        }
    }
}

/// Such as `decimal(10,2)` or `array<struct<a: long>>`.
impl fmt::Display for DeltaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Unknown(json) => f.write_str(json.as_str().or(json["type"].as_str()).unwrap_or_default()),
            Self::Array { element, .. } => write!(f, "array<{element}>"),
            Self::Map { key, value, .. } => write!(f, "map<{key}, {value}>"),
            Self::Struct(Schema { fields }) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{}: {}", field.name, field.data_type)).collect();
                write!(f, "struct<{}>", fields.join(", "))
            }
            named => f.write_str(NAMED_TYPES.iter().find(|(_, known)| known == named).ok_or(fmt::Error)?.0),
        }
    }
}
