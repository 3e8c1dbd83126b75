//! One value of any type, for functions that work a row at a time on arrays, maps and structs.
//!
//! A datum's order is Spark's: nulls come first, NaN equals NaN and is above every other number, and -0.0 equals 0.0.

use std::{borrow::Cow, cmp::Ordering, ops::Range, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float32Array, Float64Array, IntervalMonthDayNanoArray,
        ListArray, MapArray, StringArray, StructArray, new_null_array,
    },
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::*,
};
use deltatap_core::{Error, Result};

use crate::{
    decimal::Decimal,
    expr::Expr,
    integers,
    types::{Type, arrow_fields},
};

#[derive(Debug, Clone, Default)]
pub(crate) enum Datum<'a> {
    #[default]
    Null,
    Boolean(bool),
    /// Also a date, a timestamp or an interval, as its number of days, microseconds or months.
    Integer(i64),
    /// A float too.
    Double(f64),
    Decimal(Decimal),
    Text(Cow<'a, str>),
    Binary(Cow<'a, [u8]>),
    Calendar(IntervalMonthDayNano),
    /// An array's elements, a struct's fields, or a map's entries, which are each a key and a value. A variant is
    /// stored as a struct of two binaries.
    Items(Vec<Datum<'a>>),
}

impl<'a> Datum<'a> {
    pub(crate) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn as_binary(&self) -> Option<&[u8]> {
        if let Self::Binary(bytes) = self { Some(bytes) } else { None }
    }

    pub(crate) fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    /// Empty for a null.
    pub(crate) fn items(&self) -> &[Self] {
        if let Self::Items(items) = self { items } else { &[] }
    }

    pub(crate) fn into_items(self) -> Vec<Self> {
        if let Self::Items(items) = self { items } else { Vec::new() }
    }

    pub(crate) fn drop_sign_of_zero(&mut self) {
        match self {
            Self::Double(number) => *number += 0.0,
            Self::Items(items) => items.iter_mut().for_each(Self::drop_sign_of_zero),
            _ => {}
        }
    }

    /// About how many bytes it takes in Arrow.
    pub(crate) fn bytes(&self) -> usize {
        8 + match self {
            Self::Text(text) => text.len(),
            Self::Binary(bytes) => bytes.len(),
            Self::Items(items) => items.iter().map(Self::bytes).sum(),
            _ => 0,
        }
    }

    pub(crate) fn read(array: &'a dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        let items = |values: &'a dyn Array, rows: Range<usize>| rows.map(|row| Self::read(values, row)).collect();
        match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Float32 => Self::Double(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(_, scale) => {
                Self::Decimal(Decimal::new(array.as_primitive::<Decimal128Type>().value(row), *scale as u8))
            }
            DataType::Utf8 => Self::text(array.as_string::<i32>().value(row)),
            DataType::Binary => Self::Binary(array.as_binary::<i32>().value(row).into()),
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                Self::Calendar(array.as_primitive::<IntervalMonthDayNanoType>().value(row))
            }
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                Self::Items(items(lists.values(), range(lists.offsets(), row)))
            }
            DataType::Map(..) => Self::Items(items(array.as_map().entries(), range(array.as_map().offsets(), row))),
            DataType::Struct(_) => {
                Self::Items(array.as_struct().columns().iter().map(|it| Self::read(it, row)).collect())
            }
            _ => integers::read_one(array, row).map_or(Self::Null, Self::Integer),
        }
    }
}

/// Where the elements of one row are, among those of all the rows.
pub(crate) fn range(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// Makes a column of `ty`.
pub(crate) fn build(ty: &Type, data: Vec<Datum<'_>>) -> Result<ArrayRef> {
    let rows = data.len();
    let nulls_of = |data: &[Datum<'_>]| NullBuffer::from_iter(data.iter().map(|datum| !datum.is_null()));
    let doubles = || data.iter().map(|it| if let Datum::Double(number) = it { Some(*number) } else { None });
    Ok(match (ty, ty.to_arrow()) {
        (Type::Null, data_type) => new_null_array(&data_type, rows),
        (Type::Foreign(data_type), _) => return Err(Error::config(format!("cannot work with {data_type} here"))),
        (Type::Boolean, _) => {
            let flags = data.iter().map(|it| if let Datum::Boolean(flag) = it { Some(*flag) } else { None });
            Arc::new(BooleanArray::from_iter(flags))
        }
        (Type::Float, _) => Arc::new(Float32Array::from_iter(doubles().map(|it| it.map(|number| number as f32)))),
        (Type::Double, _) => Arc::new(Float64Array::from_iter(doubles())),
        (Type::Decimal(..), data_type) => {
            let digits = data.iter().map(|it| if let Datum::Decimal(number) = it { Some(number.digits) } else { None });
            Arc::new(arrow::array::Decimal128Array::from_iter(digits).with_data_type(data_type))
        }
        (Type::String, _) => Arc::new(StringArray::from_iter(data.iter().map(Datum::as_text))),
        (Type::Binary, _) => Arc::new(BinaryArray::from_iter(data.iter().map(Datum::as_binary))),
        (Type::Calendar, _) => {
            let spans = data.iter().map(|it| if let Datum::Calendar(span) = it { Some(*span) } else { None });
            Arc::new(IntervalMonthDayNanoArray::from_iter(spans))
        }
        (Type::Array(element), DataType::List(field)) => {
            let nulls = nulls_of(&data);
            let (offsets, elements) = flatten(data);
            Arc::new(ListArray::try_new(field, offsets, build(element, elements)?, Some(nulls))?)
        }
        (Type::Map(key, value), DataType::Map(ref field, _)) if let DataType::Struct(pair) = field.data_type() => {
            let nulls = nulls_of(&data);
            let (offsets, entries) = flatten(data);
            let entries = StructArray::try_new(pair.clone(), build_fields(&[key, value], entries)?, None)?;
            Arc::new(MapArray::try_new(field.clone(), offsets, entries, Some(nulls), false)?)
        }
        (Type::Struct(fields), _) => {
            let nulls = nulls_of(&data);
            let columns = build_fields(&Vec::from_iter(fields.iter().map(|(_, field)| field)), data)?;
            Arc::new(StructArray::try_new_with_length(arrow_fields(fields), columns, Some(nulls), rows)?)
        }
        (Type::Variant, DataType::Struct(fields)) => {
            let buffer = |index: usize| -> ArrayRef {
                let of_row = data.iter().map(|it| it.items().get(index).and_then(Datum::as_binary).unwrap_or_default());
                Arc::new(BinaryArray::from_iter_values(of_row))
            };
            Arc::new(StructArray::try_new(fields, vec![buffer(0), buffer(1)], Some(nulls_of(&data)))?)
        }
        _ => integers::build(ty, data.iter().map(Datum::as_integer).collect()),
    })
}

fn flatten(lists: Vec<Datum<'_>>) -> (OffsetBuffer<i32>, Vec<Datum<'_>>) {
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.items().len()));
    (offsets, lists.into_iter().flat_map(Datum::into_items).collect())
}

fn build_fields(types: &[&Type], mut structs: Vec<Datum<'_>>) -> Result<Vec<ArrayRef>> {
    let column = |(index, ty): (usize, &&Type)| {
        let fields = structs.iter_mut().map(|row| match row {
            Datum::Items(fields) => std::mem::take(&mut fields[index]),
            _ => Datum::Null,
        });
        build(ty, fields.collect())
    };
    types.iter().enumerate().map(column).collect()
}

impl Ord for Datum<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            (Self::Double(a), Self::Double(b)) => compare_doubles(*a, *b),
            (Self::Decimal(a), Self::Decimal(b)) => a.digits.cmp(&b.digits),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Binary(a), Self::Binary(b)) => a.cmp(b),
            (Self::Calendar(a), Self::Calendar(b)) => a.cmp(b),
            (Self::Items(a), Self::Items(b)) => a.cmp(b),
            // Only values of one type are compared, so one of these is null.
            _ => other.is_null().cmp(&self.is_null()),
        }
    }
}

pub(crate) fn compare_doubles(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

impl PartialOrd for Datum<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum<'_> {}

pub(crate) fn literal(ty: Type, value: Datum<'_>) -> Expr {
    let array = build(&ty, vec![value]).expect("a literal is of one of Spark's types");
    Expr::literal_array(ty, array)
}

pub(crate) fn text_literal(text: &str) -> Expr {
    literal(Type::String, Datum::text(text))
}

pub(crate) fn int_literal(number: i32) -> Expr {
    literal(Type::Int, Datum::Integer(number.into()))
}

pub(crate) fn boolean_literal(flag: bool) -> Expr {
    literal(Type::Boolean, Datum::Boolean(flag))
}

/// The value of an expression that is the same for every row, unless it has failed.
pub(crate) fn constant_of(expr: &Expr) -> Option<Datum<'_>> {
    expr.as_constant().filter(|value| value.failures.is_empty()).map(|value| Datum::read(&value.array, 0))
}
