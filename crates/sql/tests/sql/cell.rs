//! What an expression gave, in a form that is the same for both engines. None of the crate's own code is used for it.

use arrow::{
    array::{Array, AsArray, make_array},
    datatypes::{DataType, Float32Type, Float64Type},
    util::display::array_value_to_string,
};
use deltatap_variant::StoredVariants;

#[derive(Debug, Clone)]
pub(crate) enum Answer {
    Refused(String),
    Rows { type_name: String, cells: Vec<Cell> },
}

#[derive(Debug, Clone)]
pub(crate) enum Cell {
    Failed(String),
    Value(String),
}

impl Cell {
    pub(crate) fn read(array: &dyn Array, row: usize) -> Self {
        Self::Value(text(array, row))
    }

    pub(crate) fn is(&self, text: &str) -> bool {
        matches!(self, Self::Value(own) if own == text)
    }

    /// Whether both are doubles that differ only in their last digit.
    pub(crate) fn is_near(&self, other: &Self) -> bool {
        let bits = |cell: &Self| if let Self::Value(text) = cell { text.parse().ok().map(f64::to_bits) } else { None };
        bits(self).zip(bits(other)).is_some_and(|(a, b)| a.abs_diff(b) <= 2)
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

/// Any two failures are alike.
impl PartialEq for Cell {
    fn eq(&self, other: &Self) -> bool {
        match other {
            Self::Failed(_) => self.has_failed(),
            Self::Value(text) => self.is(text),
        }
    }
}

/// Different values get different texts. So -0.0 is not 0.0, though all NaNs are one.
fn text(array: &dyn Array, row: usize) -> String {
    let all =
        |values: &dyn Array| format!("[{}]", Vec::from_iter((0..values.len()).map(|it| text(values, it))).join(", "));
    let bytes = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| format!("{bytes:?}"), |text| format!("{text:?}"));
    let as_number = |data_type| make_array(array.to_data().into_builder().data_type(data_type).build().unwrap());
    match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "null".into(),
        DataType::Utf8 => bytes(array.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => bytes(array.as_binary::<i32>().value(row)),
        DataType::Float32 => format!("{:?}", array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => format!("{:?}", array.as_primitive::<Float64Type>().value(row)),
        DataType::Date32 => text(&as_number(DataType::Int32), row),
        DataType::Timestamp(..) | DataType::Duration(_) => text(&as_number(DataType::Int64), row),
        DataType::List(_) => all(&array.as_list::<i32>().value(row)),
        DataType::Map(..) => all(&array.as_map().value(row)),
        DataType::Struct(fields) if fields.find("metadata").is_some() => {
            let normalised = StoredVariants::new(&array.slice(row, 1)).unwrap().normalised().unwrap();
            format!("{:?}", StoredVariants::new(&normalised).unwrap().get(0).unwrap())
        }
        DataType::Struct(_) => {
            format!(
                "{{{}}}",
                Vec::from_iter(array.as_struct().columns().iter().map(|field| text(field, row))).join(", ")
            )
        }
        _ => array_value_to_string(array, row).unwrap(),
    }
}
