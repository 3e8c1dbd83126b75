//! A column of variants in Arrow.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryBuilder, StructArray},
    datatypes::{DataType, Field, Fields},
};

use crate::{
    decode::Decoder,
    encode::encode,
    error::{Result, malformed},
    shredded::{TYPED_VALUE, assemble, bytes},
    value::{Scalar, Value},
};

/// The metadata key that tells a variant from a struct of the same fields. It is set on a field inside the type, and
/// not on the column. So it goes wherever the type does: through SQL, sorts and temporary files.
const MARK: &str = "deltatap.variant";

/// A variant's Arrow type: a struct of `metadata` and `value`. Spark reads it only if neither field is nullable.
pub fn data_type() -> DataType {
    DataType::Struct(fields())
}

fn fields() -> Fields {
    let buffer = |name| Field::new(name, DataType::Binary, false);
    let mark = HashMap::from([(MARK.to_owned(), String::new())]);
    Fields::from(vec![buffer("metadata").with_metadata(mark), buffer("value")])
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.len() == 2 && fields[0].metadata().contains_key(MARK))
}

/// Variants in any form that a file may have, shredded or not.
pub struct StoredVariants<'a> {
    group: &'a StructArray,
    metadata: &'a ArrayRef,
}

impl<'a> StoredVariants<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let stored = array.as_struct_opt().and_then(|group| Some((group, group.column_by_name("metadata")?)));
        let (group, metadata) = stored.ok_or_else(|| malformed("has no `metadata`"))?;
        Ok(Self { group, metadata })
    }

    /// `None` is SQL's null, which differs from a variant that holds JSON's.
    pub fn get(&self, row: usize) -> Result<Option<Value<'a>>> {
        if self.group.is_null(row) {
            return Ok(None);
        }
        let decoder = Decoder::new(bytes(self.metadata, row)?)?;
        Ok(Some(assemble(self.group, row, &decoder)?.unwrap_or(Value::Scalar(Scalar::Null))))
    }

    /// Converts the column to [`data_type`]. Variants that are not shredded keep their bytes.
    pub fn unshredded(&self) -> Result<ArrayRef> {
        match (self.group.column_by_name("value"), self.group.column_by_name(TYPED_VALUE)) {
            (Some(value), None) => self.of_buffers(self.metadata.clone(), value.clone()),
            _ => self.normalised(),
        }
    }

    /// Converts the column to [`data_type`] and encodes every value again, so that equal values have equal bytes.
    pub fn normalised(&self) -> Result<ArrayRef> {
        let mut all_metadata = BinaryBuilder::new();
        let mut all_values = BinaryBuilder::new();
        for row in 0..self.group.len() {
            let (metadata, value) = self.get(row)?.map(|value| encode(&value)).transpose()?.unwrap_or_default();
            all_metadata.append_value(metadata);
            all_values.append_value(value);
        }
        self.of_buffers(Arc::new(all_metadata.finish()), Arc::new(all_values.finish()))
    }

    fn of_buffers(&self, metadata: ArrayRef, value: ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(StructArray::try_new(fields(), vec![metadata, value], self.group.nulls().cloned())?))
    }
}
