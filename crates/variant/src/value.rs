//! A variant in memory, once it is decoded.

pub use parquet_variant::Variant as Scalar;

/// One variant, or a part of one.
#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    /// `parquet-variant`'s type also has an `Object` and a `List`, but this never holds those.
    Scalar(Scalar<'a, 'a>),
    Array(Vec<Value<'a>>),
    /// The fields, sorted by name as Spark sorts them.
    Object(Vec<(&'a str, Value<'a>)>),
}

impl<'a> Value<'a> {
    /// Sorts the fields as Spark does, by their names in UTF-16.
    pub fn object(mut fields: Vec<(&'a str, Self)>) -> Self {
        fields.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
        Self::Object(fields)
    }
}

/// An integer or a decimal, as its digits and how many of them follow the point. For example, 1.50 gives `(15, 1)`.
///
/// Trailing zeros are dropped from the fraction, because shredding may store the same number as 1 or as 1.00.
pub fn exact_number(scalar: &Scalar<'_, '_>) -> Option<(i128, u8)> {
    let (mut digits, mut scale): (i128, u8) = match *scalar {
        Scalar::Int8(number) => (number.into(), 0),
        Scalar::Int16(number) => (number.into(), 0),
        Scalar::Int32(number) => (number.into(), 0),
        Scalar::Int64(number) => (number.into(), 0),
        Scalar::Decimal4(decimal) => (decimal.integer().into(), decimal.scale()),
        Scalar::Decimal8(decimal) => (decimal.integer().into(), decimal.scale()),
        Scalar::Decimal16(decimal) => (decimal.integer(), decimal.scale()),
        _ => return None,
    };
    while scale > 0 && digits % 10 == 0 {
        digits /= 10;
        scale -= 1;
    }
    Some((digits, scale))
}
