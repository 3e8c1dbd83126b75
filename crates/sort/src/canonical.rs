//! Gives equal values one spelling, so that their bytes are equal too.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, MapArray, StructArray, UInt32Array, make_array},
    buffer::OffsetBuffer,
    compute::take,
    datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type},
};
use deltatap_core::Result;
use deltatap_format::JsonValues;
use deltatap_variant::is_variant;

use crate::{RowCodec, canonical_json};

/// Rewrites `array` in the usual spelling: 0 for -0, one kind of NaN, each map in key order, and each variant as its
/// JSON. `None` if nothing needs rewriting.
pub(crate) fn canonical(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    match array.data_type() {
        DataType::Float32 => Ok(floats::<Float32Type>(array, f32::NAN)),
        DataType::Float64 => Ok(floats::<Float64Type>(array, f64::NAN)),
        variant if is_variant(variant) => variants(array).map(Some),
        DataType::Map(..) => {
            let respelt = children(array)?;
            Ok(in_key_order(respelt.as_ref().unwrap_or(array).as_map())?.or(respelt))
        }
        DataType::Struct(_) | DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => {
            children(array)
        }
        _ => Ok(None),
    }
}

fn floats<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> Option<ArrayRef> {
    let usual = |value: T::Native| match value.partial_cmp(&T::Native::ZERO) {
        None => nan,
        Some(order) if order.is_eq() => T::Native::ZERO,
        Some(_) => value,
    };
    let values = array.as_primitive::<T>();
    // `is_eq` compares bits.
    let is_usual = values.values().iter().all(|&value| usual(value).is_eq(value));
    (!is_usual).then(|| Arc::new(values.unary::<_, T>(usual)) as ArrayRef)
}

/// Replaces each variant by its canonical JSON, because one value has many encodings as a variant. The result still has
/// a variant's type, but its bytes are only for comparing.
fn variants(array: &ArrayRef) -> Result<ArrayRef> {
    let json = JsonValues::new(array)?;
    let values = (0..array.len()).map(|row| {
        let mut text = Vec::new();
        json.write(row, &mut text);
        canonical_json(&text).unwrap_or(text)
    });
    let nothing = BinaryArray::from_iter_values(std::iter::repeat_n(b"", array.len()));
    let columns: Vec<ArrayRef> = vec![Arc::new(nothing), Arc::new(BinaryArray::from_iter_values(values))];
    Ok(Arc::new(StructArray::try_new(array.as_struct().fields().clone(), columns, array.nulls().cloned())?))
}

/// Rewrites the values inside a struct, list or map.
fn children(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    let data = array.to_data();
    let mut children = Vec::new();
    let mut is_respelt = false;
    for child in data.child_data() {
        let respelt = canonical(&make_array(child.clone()))?;
        is_respelt |= respelt.is_some();
        children.push(respelt.map_or_else(|| child.clone(), |respelt| respelt.to_data()));
    }
    if !is_respelt {
        return Ok(None);
    }
    Ok(Some(make_array(data.into_builder().child_data(children).build()?)))
}

/// Sorts each map's entries by key. If a map repeats a key, the last entry stays, as it does in JSON.
fn in_key_order(maps: &MapArray) -> Result<Option<ArrayRef>> {
    let keys = RowCodec::encode_any(std::slice::from_ref(maps.keys()))?;
    let key = |entry: u32| keys.row(entry as usize);
    let each_map = || maps.value_offsets().windows(2).map(|ends| ends[0] as u32..ends[1] as u32);
    if each_map().all(|entries| entries.is_sorted_by(|&a, &b| key(a) < key(b))) {
        return Ok(None);
    }
    let mut order = Vec::new();
    let mut lengths = Vec::new();
    for entries in each_map() {
        let mut entries: Vec<u32> = entries.rev().collect();
        entries.sort_by_key(|&entry| key(entry));
        entries.dedup_by_key(|entry| key(*entry));
        lengths.push(entries.len());
        order.extend(entries);
    }
    let DataType::Map(field, is_sorted) = maps.data_type().clone() else { unreachable!("it is a map") };
    let entries = take(maps.entries(), &UInt32Array::from(order), None)?.as_struct().clone();
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Some(Arc::new(MapArray::try_new(field, offsets, entries, maps.nulls().cloned(), is_sorted)?)))
}
