//! Spark's data types, and the Arrow type that holds each.
//!
//! Arrow's own types are not enough, because Spark's intervals also say which units they span. That decides how an
//! interval prints, and whether adding it to a date gives a date.

use std::{fmt, sync::Arc};

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};
use deltatap_core::change::UTC;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Type {
    /// The type of the literal `NULL`.
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    /// Its precision and its scale.
    Decimal(u8, u8),
    String,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    /// A number of months, with its first and last unit.
    YearMonth(Unit, Unit),
    /// A number of microseconds, with its first and last unit.
    DayTime(Unit, Unit),
    /// Months, days and microseconds, which `make_interval` gives.
    Calendar,
    Array(Arc<Type>),
    Map(Arc<Type>, Arc<Type>),
    Struct(Arc<[(String, Type)]>),
    Variant,
    /// A type that only a DataFusion function gives or takes, such as a time of day.
    Foreign(DataType),
}

/// A unit of an interval, from the largest to the smallest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

impl Unit {
    pub(crate) const ALL: [Self; 6] = [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub(crate) fn name(self) -> &'static str {
        ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"][self as usize]
    }

    /// In months for a year or a month, and in microseconds for the others.
    pub(crate) fn size(self) -> i64 {
        [12, 1, 86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000][self as usize]
    }

    /// The units from this one to `last`.
    pub(crate) fn through(self, last: Self) -> &'static [Self] {
        &Self::ALL[self as usize..=last as usize]
    }
}

impl Type {
    pub(crate) const MONTHS: Self = Self::YearMonth(Unit::Year, Unit::Month);
    pub(crate) const MICROS: Self = Self::DayTime(Unit::Day, Unit::Second);

    pub(crate) fn array(element: Self) -> Self {
        Self::Array(Arc::new(element))
    }

    pub(crate) fn map(key: Self, value: Self) -> Self {
        Self::Map(Arc::new(key), Arc::new(value))
    }

    /// `None` unless both units are of months, or both are of microseconds, and `first` is no smaller than `last`.
    pub(crate) fn interval(first: Unit, last: Unit) -> Option<Self> {
        match (first < Unit::Day, last < Unit::Day) {
            _ if first > last => None,
            (true, true) => Some(Self::YearMonth(first, last)),
            (false, false) => Some(Self::DayTime(first, last)),
            _ => None,
        }
    }

    pub(crate) fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    pub(crate) fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub(crate) fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_floating() || matches!(self, Self::Decimal(..))
    }

    pub(crate) fn is_datetime(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampNtz)
    }

    pub(crate) fn is_interval(&self) -> bool {
        matches!(self, Self::YearMonth(..) | Self::DayTime(..))
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// Whether `test` holds for this type, or for any type within it.
    pub(crate) fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element) => element.contains(test),
                Self::Map(key, value) => key.contains(test) || value.contains(test),
                Self::Struct(fields) => fields.iter().any(|(_, field)| field.contains(test)),
                _ => false,
            }
    }

    /// Whether the two differ at most in the names of their fields.
    pub(crate) fn is_alike(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => a.is_alike(b),
            (Self::Struct(a), Self::Struct(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.1.is_alike(&b.1))
            }
            _ => self == other,
        }
    }

    pub(crate) fn can_be_compared(&self) -> bool {
        !self.contains(&|it| matches!(it, Self::Map(..) | Self::Variant | Self::Calendar | Self::Foreign(_)))
    }

    /// How many bits a value takes, for a type that is stored as an integer.
    pub(crate) fn bits(&self) -> u32 {
        match self {
            Self::Byte => 8,
            Self::Short => 16,
            Self::Int | Self::Date | Self::YearMonth(..) => 32,
            _ => 64,
        }
    }

    /// The type that a sink is given. No sink can store the type of a bare `NULL`, so that becomes text.
    pub(crate) fn delivered(&self) -> Self {
        match self {
            Self::Null => Self::String,
            Self::Array(element) => Self::array(element.delivered()),
            Self::Map(key, value) => Self::map(key.delivered(), value.delivered()),
            Self::Struct(fields) => {
                Self::Struct(fields.iter().map(|(name, it)| (name.clone(), it.delivered())).collect())
            }
            other => other.clone(),
        }
    }

    pub(crate) fn to_arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::String => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::YearMonth(..) => DataType::Interval(IntervalUnit::YearMonth),
            Self::DayTime(..) => DataType::Duration(TimeUnit::Microsecond),
            Self::Calendar => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(element) => DataType::List(Field::new("element", element.to_arrow(), true).into()),
            Self::Map(key, value) => {
                let pair = vec![Field::new("key", key.to_arrow(), false), Field::new("value", value.to_arrow(), true)];
                DataType::Map(Field::new_struct("key_value", pair, false).into(), false)
            }
            Self::Struct(fields) => DataType::Struct(arrow_fields(fields)),
            Self::Variant => deltatap_variant::data_type(),
            Self::Foreign(data_type) => data_type.clone(),
        }
    }

    /// The nearest of Spark's types. Values of `data_type` can be cast to its [`to_arrow`](Self::to_arrow).
    pub(crate) fn from_arrow(data_type: &DataType) -> Self {
        match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => Self::Byte,
            DataType::Int16 => Self::Short,
            DataType::Int32 => Self::Int,
            DataType::Int64 | DataType::UInt8 | DataType::UInt16 | DataType::UInt32 | DataType::UInt64 => Self::Long,
            DataType::Float16 | DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal128(precision, scale @ 0..) => Self::Decimal(*precision, *scale as u8),
            DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => Self::String,
            DataType::Binary | DataType::BinaryView | DataType::LargeBinary => Self::Binary,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Timestamp(_, Some(_)) => Self::Timestamp,
            DataType::Timestamp(_, None) => Self::TimestampNtz,
            DataType::Interval(IntervalUnit::YearMonth) => Self::MONTHS,
            DataType::Interval(IntervalUnit::MonthDayNano) => Self::Calendar,
            DataType::Duration(_) => Self::MICROS,
            DataType::Dictionary(_, values) => Self::from_arrow(values),
            DataType::List(element) | DataType::LargeList(element) => {
                Self::array(Self::from_arrow(element.data_type()))
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                Self::map(Self::from_arrow(pair[0].data_type()), Self::from_arrow(pair[1].data_type()))
            }
            _ if deltatap_variant::is_variant(data_type) => Self::Variant,
            DataType::Struct(fields) => {
                Self::Struct(fields.iter().map(|it| (it.name().clone(), Self::from_arrow(it.data_type()))).collect())
            }
            other => Self::Foreign(other.clone()),
        }
    }
}

pub(crate) fn arrow_fields(fields: &[(String, Type)]) -> Fields {
    fields.iter().map(|(name, field)| Field::new(name, field.to_arrow(), true)).collect()
}

/// As Spark's `typeof` spells it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Null => "void",
            Self::Boolean => "boolean",
            Self::Byte => "tinyint",
            Self::Short => "smallint",
            Self::Int => "int",
            Self::Long => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampNtz => "timestamp_ntz",
            Self::Calendar => "interval",
            Self::Variant => "variant",
            Self::Decimal(precision, scale) => &format!("decimal({precision},{scale})"),
            Self::YearMonth(first, last) | Self::DayTime(first, last) => {
                &format!("interval {}", unit_range(*first, *last).to_lowercase())
            }
            Self::Array(element) => &format!("array<{element}>"),
            Self::Map(key, value) => &format!("map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, field)| format!("{name}:{field}")).collect();
                &format!("struct<{}>", fields.join(","))
            }
            Self::Foreign(data_type) => &data_type.to_string(),
        };
        f.write_str(name)
    }
}

/// Such as `DAY` or `DAY TO SECOND`.
pub(crate) fn unit_range(first: Unit, last: Unit) -> String {
    if first == last { first.name().into() } else { format!("{} TO {}", first.name(), last.name()) }
}
