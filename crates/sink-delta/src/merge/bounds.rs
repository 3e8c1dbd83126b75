//! What a file's statistics and partition values say about its keys. Other writers' bounds are taken loosely.

use std::collections::HashMap;

use arrow::{
    array::{ArrayRef, DurationMicrosecondArray, Scalar},
    compute::kernels::numeric::add,
    datatypes::{DataType, FieldRef},
};
use deltatap_core::Result;
use deltatap_delta_log::Add;
use deltatap_sort::RowCodec;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::chunk::Chunk;
use crate::{reader::parse_value, target::Target};

/// Some writers pass a decimal bound through a double.
const EXACT_DIGITS: usize = 15;

/// The encoded bounds of as many leading key columns as have any.
#[derive(Default)]
pub(super) struct KeyBounds {
    least: Vec<u8>,
    greatest: Vec<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Statistics<'a> {
    num_records: Option<u64>,
    #[serde(borrow)]
    min_values: HashMap<String, &'a RawValue>,
    #[serde(borrow)]
    max_values: HashMap<String, &'a RawValue>,
}

fn statistics(file: &Add) -> Statistics<'_> {
    file.stats.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// How many of the file's rows are not deleted, if the log says.
pub(crate) fn row_count(file: &Add) -> Option<u64> {
    statistics(file).num_records?.checked_sub(file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality))
}

impl KeyBounds {
    pub(super) fn of_files<'a>(target: &Target, files: impl Iterator<Item = &'a Add>) -> Result<Vec<Self>> {
        let key = target.key_schema()?;
        let codecs = key.fields().iter().map(|field| RowCodec::new([field])).collect::<Result<Vec<_>>>()?;
        let of_file = |file| {
            let (statistics, mut bounds) = (statistics(file), Self::default());
            let columns = key.fields().iter().map_while(|field| column_bounds(file, &statistics, field));
            for ((least, greatest), codec) in columns.zip(&codecs) {
                bounds.least.extend(codec.encode(&[least])?.row(0));
                bounds.greatest.extend(codec.encode(&[greatest])?.row(0));
            }
            Ok(bounds)
        };
        files.map(of_file).collect()
    }

    pub(super) fn least(&self) -> &[u8] {
        &self.least
    }

    /// Whether the file may have one of the chunk's keys.
    pub(super) fn admits(&self, chunk: &Chunk) -> bool {
        let row = chunk.first_from(&self.least);
        row < chunk.len() && (chunk.key(row) < &self.greatest[..] || chunk.key(row).starts_with(&self.greatest))
    }
}

fn column_bounds(file: &Add, statistics: &Statistics<'_>, field: &FieldRef) -> Option<(ArrayRef, ArrayRef)> {
    let (name, data_type) = (field.name(), field.data_type());
    let parse = |text: &str| parse_value(Some(text), data_type).ok();
    if let Some(value) = file.partition_values.get(name) {
        return parse(value.as_ref()?).map(|value| (value.clone(), value));
    }
    let (least, greatest) = (statistics.min_values.get(name)?.get(), statistics.max_values.get(name)?.get());
    let unquoted = |json| serde_json::from_str::<String>(json).ok();
    let is_exact = |number: &str| number.len() <= EXACT_DIGITS && !number.contains(['e', 'E']);
    match data_type {
        _ if data_type.is_integer() => parse(least).zip(parse(greatest)),
        DataType::Decimal128(..) if is_exact(least) && is_exact(greatest) => parse(least).zip(parse(greatest)),
        DataType::Date32 => parse(&unquoted(least)?).zip(parse(&unquoted(greatest)?)),
        // The greatest may have been cut short.
        DataType::Utf8 => parse(&unquoted(least)?).zip(parse(&format!("{}{}", unquoted(greatest)?, char::MAX))),
        DataType::Timestamp(..) => {
            let millisecond = Scalar::new(DurationMicrosecondArray::from(vec![1000]));
            parse(&unquoted(least)?).zip(add(&parse(&unquoted(greatest)?)?, &millisecond).ok())
        }
        _ => None,
    }
}
