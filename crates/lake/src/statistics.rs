//! A file's statistics in the form of a Delta log, taken from its footer.
//!
//! Invariant: no reader loses a row by trusting a bound. One that cannot be made safe is left out.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field};
use chrono::{DateTime, Datelike, NaiveDate};
use deltatap_core::Literal;
use parquet::file::{
    metadata::{ParquetMetaData, RowGroupMetaData},
    statistics::Statistics,
};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::FileSpec;

const LONGEST_TEXT: usize = 64;
/// Some readers take a decimal bound for a double, which holds 15 digits.
const LARGEST_DECIMAL: u128 = 10u128.pow(15) - 1;
const YEARS: std::ops::RangeInclusive<i32> = 1..=9999;

type ValuesByColumn = BTreeMap<String, Box<RawValue>>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct FileStatistics {
    num_records: i64,
    min_values: ValuesByColumn,
    max_values: ValuesByColumn,
    null_count: ValuesByColumn,
}

#[derive(Clone, Copy, PartialEq)]
enum Extreme {
    Least,
    Greatest,
}

pub(crate) fn summarise(spec: &FileSpec, footer: &ParquetMetaData) -> String {
    let mut summary = FileStatistics { num_records: footer.file_metadata().num_rows(), ..FileStatistics::default() };
    let mut leaf = 0;
    for field in spec.file_schema.fields() {
        if spec.statistics_columns.contains(field.name()) {
            summary.add(field, leaf, footer.row_groups());
        }
        leaf += leaves(field.data_type());
    }
    raw(&summary).get().into()
}

/// How many Parquet columns a type takes.
fn leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaves(inner.data_type()),
        _ => 1,
    }
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("every key is a string")
}

impl FileStatistics {
    fn add(&mut self, field: &Field, mut leaf: usize, groups: &[RowGroupMetaData]) {
        let values = match field.data_type() {
            DataType::List(_) | DataType::Map(..) => return,
            variant if deltatap_variant::is_variant(variant) => return,
            DataType::Struct(fields) => {
                let mut inner = Self::default();
                for field in fields {
                    inner.add(field, leaf, groups);
                    leaf += leaves(field.data_type());
                }
                [inner.min_values, inner.max_values, inner.null_count].map(|all| (!all.is_empty()).then(|| raw(&all)))
            }
            data_type => {
                let nulls: Option<u64> = groups.iter().map(|group| nulls(group, leaf)).sum();
                let bound = |extreme| render(bound(data_type, groups, leaf, extreme)?, data_type, extreme);
                let (least, greatest) = bound(Extreme::Least).zip(bound(Extreme::Greatest)).unzip();
                [least, greatest, nulls.as_ref().map(raw)]
            }
        };
        for (columns, value) in
            [&mut self.min_values, &mut self.max_values, &mut self.null_count].into_iter().zip(values)
        {
            columns.extend(value.map(|value| (field.name().clone(), value)));
        }
    }
}

fn nulls(group: &RowGroupMetaData, leaf: usize) -> Option<u64> {
    group.column(leaf).statistics()?.null_count_opt()
}

fn bound(data_type: &DataType, groups: &[RowGroupMetaData], leaf: usize, extreme: Extreme) -> Option<Literal> {
    let with_values = groups.iter().filter(|group| nulls(group, leaf) != Some(group.num_rows() as u64));
    let bounds = with_values.map(|group| literal(group.column(leaf).statistics()?, data_type, extreme));
    let further = |a: Literal, b: Literal| if (b < a) == (extreme == Extreme::Least) { b } else { a };
    bounds.collect::<Option<Vec<_>>>()?.into_iter().reduce(further)
}

/// One row group's bound of a column. Floats get none, because a footer does not say whether there is a NaN, which
/// Spark sorts above everything.
fn literal(statistics: &Statistics, data_type: &DataType, extreme: Extreme) -> Option<Literal> {
    let bytes = if extreme == Extreme::Least { statistics.min_bytes_opt() } else { statistics.max_bytes_opt() }?;
    let number = match statistics {
        Statistics::Int32(_) => i32::from_le_bytes(bytes.try_into().ok()?).into(),
        Statistics::Int64(_) => i64::from_le_bytes(bytes.try_into().ok()?).into(),
        // Old writers compared bytes as signed.
        _ if statistics.is_min_max_deprecated() => return None,
        Statistics::ByteArray(_) if *data_type == DataType::Utf8 => {
            return Some(Literal::Text(std::str::from_utf8(bytes).ok()?.into()));
        }
        Statistics::FixedLenByteArray(_) => {
            let sign = if *bytes.first()? > 127 { -1 } else { 0 };
            bytes.iter().fold(sign, |number: i128, &byte| number << 8 | i128::from(byte))
        }
        _ => return None,
    };
    Some(match data_type {
        DataType::Decimal128(..) => Literal::Decimal(number),
        DataType::Date32 => Literal::Date(number as i32),
        DataType::Timestamp(..) => Literal::Timestamp(number as i64),
        _ => Literal::Int(number as i64),
    })
}

fn render(bound: Literal, data_type: &DataType, extreme: Extreme) -> Option<Box<RawValue>> {
    match (bound, data_type) {
        (Literal::Int(number), _) => Some(raw(&number)),
        (Literal::Decimal(number), DataType::Decimal128(precision, scale))
            if number.unsigned_abs() <= LARGEST_DECIMAL =>
        {
            RawValue::from_string(Decimal128Type::format_decimal(number, *precision, *scale)).ok()
        }
        (Literal::Text(text), _) => shorten(text, extreme).as_ref().map(raw),
        (Literal::Date(days), _) => {
            NaiveDate::from_epoch_days(days).filter(|day| YEARS.contains(&day.year())).as_ref().map(raw)
        }
        // The log holds milliseconds, so a minimum is rounded down and a maximum up.
        (Literal::Timestamp(micros), DataType::Timestamp(_, zone)) => {
            let rounds_up = extreme == Extreme::Greatest && micros.rem_euclid(1000) > 0;
            let time = DateTime::from_timestamp_millis(micros.div_euclid(1000) + i64::from(rounds_up))?;
            let format = if zone.is_some() { "%Y-%m-%dT%H:%M:%S%.3fZ" } else { "%Y-%m-%dT%H:%M:%S%.3f" };
            YEARS.contains(&time.year()).then(|| raw(&time.format(format).to_string()))
        }
        _ => None,
    }
}

/// Shortens a long text and keeps it a valid bound. For `abcd`, the prefix `ab` is a lower bound and `ac` an upper one.
fn shorten(mut text: String, extreme: Extreme) -> Option<String> {
    if text.len() <= LONGEST_TEXT {
        return Some(text);
    }
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    if extreme == Extreme::Greatest {
        let raised = std::iter::from_fn(|| text.pop()).find_map(|last| char::from_u32(last as u32 + 1))?;
        text.push(raised);
    }
    Some(text)
}
