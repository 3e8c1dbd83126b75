//! Writes the binary form. Equal values get equal bytes, however they were stored before.

use std::collections::HashMap;

use parquet_variant::{VariantBuilder, VariantDecimal4, VariantDecimal8, VariantDecimal16};

use crate::{
    error::Result,
    header::{ARRAY, LARGE_ARRAY, LARGE_OBJECT, OBJECT, VERSION},
    value::{Scalar, Value, exact_number},
};

/// The names of a variant's fields, numbered as they are met.
#[derive(Default)]
struct Names<'a> {
    ids: HashMap<&'a str, usize>,
    text: Vec<u8>,
    /// Where each begins in `text`.
    starts: Vec<usize>,
}

impl<'a> Names<'a> {
    fn id(&mut self, name: &'a str) -> usize {
        *self.ids.entry(name).or_insert_with(|| {
            self.starts.push(self.text.len());
            self.text.extend_from_slice(name.as_bytes());
            self.starts.len() - 1
        })
    }

    fn into_metadata(mut self) -> Vec<u8> {
        let count = self.starts.len();
        self.starts.push(self.text.len());
        let width = width_for(self.text.len().max(count));
        let mut metadata = vec![VERSION | (width - 1) << 6];
        write_numbers(&[count], width, &mut metadata);
        write_numbers(&self.starts, width, &mut metadata);
        metadata.append(&mut self.text);
        metadata
    }
}

/// Returns a variant's two buffers: `metadata`, then `value`.
pub fn encode(value: &Value<'_>) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut names = Names::default();
    let bytes = to_bytes(value, &mut names)?;
    Ok((names.into_metadata(), bytes))
}

fn to_bytes<'a>(value: &Value<'a>, names: &mut Names<'a>) -> Result<Vec<u8>> {
    let (name_ids, items): (Vec<usize>, Vec<&Value<'a>>) = match value {
        Value::Scalar(scalar) => {
            return Ok(VariantBuilder::new().try_with_value(shortest(scalar)?)?.try_finish()?.1);
        }
        Value::Array(items) => (Vec::new(), items.iter().collect()),
        Value::Object(fields) => fields.iter().map(|(name, item)| (names.id(name), item)).unzip(),
    };
    let mut body = Vec::new();
    let mut offsets = vec![0];
    for item in &items {
        body.append(&mut to_bytes(item, names)?);
        offsets.push(body.len());
    }
    let is_large = items.len() > usize::from(u8::MAX);
    let id_width = width_for(name_ids.iter().copied().max().unwrap_or_default());
    let offset_width = width_for(body.len());
    let kind = match value {
        Value::Object(_) => OBJECT | (id_width - 1) << 4 | if is_large { LARGE_OBJECT } else { 0 },
        _ => ARRAY | if is_large { LARGE_ARRAY } else { 0 },
    };
    let mut bytes = vec![kind | (offset_width - 1) << 2];
    write_numbers(&[items.len()], if is_large { 4 } else { 1 }, &mut bytes);
    write_numbers(&name_ids, id_width, &mut bytes);
    write_numbers(&offsets, offset_width, &mut bytes);
    bytes.append(&mut body);
    Ok(bytes)
}

/// How many bytes hold the numbers up to `largest`.
fn width_for(largest: usize) -> u8 {
    match largest {
        ..0x100 => 1,
        0x100..0x1_0000 => 2,
        0x1_0000..0x100_0000 => 3,
        _ => 4,
    }
}

fn write_numbers(numbers: &[usize], width: u8, out: &mut Vec<u8>) {
    for number in numbers {
        out.extend_from_slice(&number.to_le_bytes()[..width.into()]);
    }
}

/// The smallest form of a scalar that has several, such as `Int8` for the number 1.00.
fn shortest<'a>(scalar: &Scalar<'a, 'a>) -> Result<Scalar<'a, 'a>> {
    if let Scalar::String(text) = *scalar {
        return Ok(text.into());
    }
    let Some((digits, scale)) = exact_number(scalar) else { return Ok(scalar.clone()) };
    match integer(digits).filter(|_| scale == 0) {
        Some(integer) => Ok(integer),
        None => decimal(digits, scale),
    }
}

fn integer<'a>(number: i128) -> Option<Scalar<'a, 'a>> {
    (number.try_into().map(Scalar::Int8))
        .or_else(|_| number.try_into().map(Scalar::Int16))
        .or_else(|_| number.try_into().map(Scalar::Int32))
        .or_else(|_| number.try_into().map(Scalar::Int64))
        .ok()
}

pub fn decimal<'a>(digits: i128, scale: u8) -> Result<Scalar<'a, 'a>> {
    let in_four = || VariantDecimal4::try_new(digits.try_into().ok()?, scale).ok().map(Scalar::Decimal4);
    let in_eight = || VariantDecimal8::try_new(digits.try_into().ok()?, scale).ok().map(Scalar::Decimal8);
    match in_four().or_else(in_eight) {
        Some(short) => Ok(short),
        None => VariantDecimal16::try_new(digits, scale).map(Scalar::Decimal16),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::Decoder;

    #[test]
    fn the_library_and_our_decoder_read_containers_of_every_width() {
        for count in [0, 1, 255, 256, 70_000] {
            let names: Vec<_> = (0..count).map(|number| format!("field {number}")).collect();
            let text = |name| Value::Scalar(Scalar::from(String::as_str(name)));
            let object = Value::object(names.iter().map(|name| (name.as_str(), text(name))).collect());
            let value = Value::Array([object].into_iter().chain(names.iter().map(text)).collect());
            let (metadata, bytes) = encode(&value).unwrap();
            assert!(Decoder::new(&metadata).unwrap().decode(&bytes).unwrap() == value, "{count}");
            let theirs = Scalar::try_new(&metadata, &bytes).unwrap();
            assert_eq!(theirs.as_list().unwrap().len(), count + 1);
            assert_eq!(theirs.get_list_element(0).unwrap().as_object().unwrap().len(), count);
        }
    }

    #[test]
    fn a_number_has_one_encoding() {
        let encoded = |scalar| encode(&Value::Scalar(scalar)).unwrap();
        assert_eq!(encoded(Scalar::Int64(1)), encoded(decimal(100, 2).unwrap()));
        assert_eq!(encoded(decimal(15, 1).unwrap()), encoded(decimal(15 * 10_i128.pow(20), 21).unwrap()));
    }
}
