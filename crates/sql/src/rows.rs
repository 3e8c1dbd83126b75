//! Turns code for one row into an operation on whole columns.
//!
//! ```ignore
//! function!(call, |text: Text, count: Int| -> Text { text.repeat(count as usize) })
//! ```
//!
//! Each parameter names a [`Kind`], which says what the argument is cast to and what Rust value the body gets. The body
//! runs only for rows with no null argument. It may end a row with `?`, as a null or as a failure.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, Float64Array, StringArray, StringBuilder,
    },
    buffer::ScalarBuffer,
    datatypes::{Decimal128Type, Float32Type, Float64Type},
};
use deltatap_core::Result;

use crate::{
    datum::{self, Datum},
    decimal::Decimal,
    expr::Input,
    integers,
    outcome::{NoValue, Outcome},
    types::Type,
    values::{BATCH_BYTES, Values, too_large},
};

/// An operation that has the type `$ty`, on arguments that already have the right types.
macro_rules! per_row {
    ($ty:expr, $args:expr, |$($name:ident: $kind:ident),*| -> $result:ident $body:block) => {
        $crate::rows::per_row!(@$crate::expr::Nulls::Propagate, $ty, $args, |$($name: $kind),*| -> $result $body)
    };
    (@$nulls:expr, $ty:expr, $args:expr, |$($name:ident: $kind:ident),*| -> $result:ident $body:block) => {
        $crate::expr::Expr::kernel($ty, Vec::from($args), $nulls, move |input| {
            let mut values = input.values.iter();
            $(let $name = values.next().expect("there is an argument for each parameter");)*
            $(let $name = ($name, <$crate::rows::kinds::$kind as $crate::rows::Kind>::open(&$name.array));)*
            $crate::rows::each_row::<$crate::rows::kinds::$result, _>(input, |row| {
                $(let $name = <$crate::rows::kinds::$kind as $crate::rows::Kind>::get(&$name.1, $name.0.index(row));)*
                Ok($body)
            })
        })
    };
}

/// As [`per_row`], but the body also runs for null arguments. Its parameters should be of the kind `Any`.
macro_rules! per_row_with_nulls {
    ($ty:expr, $args:expr, |$($name:ident: $kind:ident),*| -> $result:ident $body:block) => {
        $crate::rows::per_row!(@$crate::expr::Nulls::Handle, $ty, $args, |$($name: $kind),*| -> $result $body)
    };
}

/// As [`per_row`], for a function whose arguments and result always have the same types. It casts the arguments.
macro_rules! function {
    ($call:expr, |$($name:ident: $kind:ident),*| -> $result:ident $body:block) => {{
        use $crate::rows::{Typed, kinds};
        let args = $call.cast_to(&[$(kinds::$kind::TYPE),*])?;
        $crate::rows::per_row!(kinds::$result::TYPE, args, |$($name: $kind),*| -> $result $body)
    }};
}

pub(crate) use {function, per_row, per_row_with_nulls};

/// How to read one row of an argument.
pub(crate) trait Kind {
    type Column<'a>;
    type Item<'a>;

    fn open(array: &ArrayRef) -> Self::Column<'_>;

    fn get<'a>(column: &Self::Column<'a>, index: usize) -> Self::Item<'a>;
}

/// A kind that stands for one type.
pub(crate) trait Typed {
    const TYPE: Type;
}

/// How to make a column from the results of rows.
pub(crate) trait Collect<T> {
    fn collect(ty: &Type, rows: impl ExactSizeIterator<Item = Option<T>>, limit: Limit<'_>) -> Result<ArrayRef>;
}

/// Keeps a result from growing out of all proportion to its arguments.
pub(crate) struct Limit<'a>(&'a Input<'a>, usize);

impl Limit<'_> {
    fn check(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.1 {
            // Measuring the arguments is put off until it matters. Arrow's offsets end at 2 GiB.
            let given: usize = self.0.values.iter().map(Values::bytes).sum();
            self.1 = (BATCH_BYTES + 8 * given).min(1 << 30);
        }
        if bytes > self.1 { Err(too_large(self.0.rows)) } else { Ok(()) }
    }
}

pub(crate) fn each_row<R: Collect<T>, T>(
    input: &Input<'_>,
    mut body: impl FnMut(usize) -> Outcome<T>,
) -> Result<Values> {
    let mut failures = Vec::new();
    let results = (0..input.rows).map(|row| {
        if input.wanted.as_ref().is_some_and(|wanted| wanted.is_null(row)) {
            return None;
        }
        let note = |no_value| {
            if let NoValue::Failed(reason) = no_value {
                failures.push((row, reason));
            }
        };
        body(row).map_err(note).ok()
    });
    let array = R::collect(input.result, results, Limit(input, BATCH_BYTES))?;
    Ok(Values { array, is_constant: false, failures })
}

pub(crate) mod kinds {
    macro_rules! kinds {
        ($($(#[$doc:meta])* $name:ident $(= $ty:expr)?;)*) => {$(
            $(#[$doc])*
            pub(crate) struct $name;
            $(impl super::Typed for $name {
                const TYPE: crate::types::Type = { use crate::types::Type; $ty };
            })?
        )*};
    }

    kinds! {
        Boolean = Type::Boolean;
        Int = Type::Int;
        Long = Type::Long;
        /// Days since 1970.
        Date = Type::Date;
        /// Microseconds since 1970.
        Timestamp = Type::Timestamp;
        Double = Type::Double;
        Text = Type::String;
        Bytes = Type::Binary;
        Exact;
        /// A [`Datum`](crate::datum::Datum).
        Any;
        /// The datums of an array's elements, of a map's entries or of a struct's fields.
        Items;
    }
}

macro_rules! integer_kinds {
    ($($name:ident),*) => {$(
        impl Kind for kinds::$name {
            type Column<'a> = ScalarBuffer<i64>;
            type Item<'a> = i64;

            fn open(array: &ArrayRef) -> ScalarBuffer<i64> {
                integers::read(array)
            }

            fn get<'a>(column: &Self::Column<'a>, index: usize) -> Self::Item<'a> {
                column[index]
            }
        }

        impl Collect<i64> for kinds::$name {
            fn collect(ty: &Type, rows: impl ExactSizeIterator<Item = Option<i64>>, _: Limit<'_>) -> Result<ArrayRef> {
                Ok(integers::build(ty, rows.collect()))
            }
        }
    )*};
}

integer_kinds!(Int, Long, Date, Timestamp);

macro_rules! kind {
    ($name:ident: $column:ty => $item:ty, |$array:ident| $open:expr, |$opened:ident, $index:ident| $get:expr) => {
        impl Kind for kinds::$name {
            type Column<'a> = $column;
            type Item<'a> = $item;

            fn open($array: &ArrayRef) -> Self::Column<'_> {
                $open
            }

            fn get<'a>($opened: &Self::Column<'a>, $index: usize) -> Self::Item<'a> {
                $get
            }
        }
    };
}

kind!(Boolean: &'a BooleanArray => bool, |array| array.as_boolean(), |flags, index| flags.value(index));
kind!(Text: &'a StringArray => &'a str, |array| array.as_string(), |texts, index| texts.value(index));
kind!(Bytes: &'a BinaryArray => &'a [u8], |array| array.as_binary(), |all, index| all.value(index));
kind!(Double: ScalarBuffer<f64> => f64, |array| doubles(array), |numbers, index| numbers[index]);
kind!(Exact: &'a arrow::array::Decimal128Array => Decimal, |array| array.as_primitive::<Decimal128Type>(),
    |numbers, index| Decimal::new(numbers.value(index), numbers.scale() as u8));
kind!(Any: &'a dyn Array => Datum<'a>, |array| &**array, |array, index| Datum::read(*array, index));
kind!(Items: &'a dyn Array => Vec<Datum<'a>>, |array| &**array, |array, index| Datum::read(*array, index).into_items());

fn doubles(array: &ArrayRef) -> ScalarBuffer<f64> {
    match array.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.values().iter().map(|&number| f64::from(number)).collect(),
        None => array.as_primitive::<Float64Type>().values().clone(),
    }
}

impl Collect<bool> for kinds::Boolean {
    fn collect(_: &Type, rows: impl ExactSizeIterator<Item = Option<bool>>, _: Limit<'_>) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from_iter(rows)))
    }
}

impl Collect<f64> for kinds::Double {
    fn collect(ty: &Type, rows: impl ExactSizeIterator<Item = Option<f64>>, _: Limit<'_>) -> Result<ArrayRef> {
        let doubles = Float64Array::from_iter(rows);
        Ok(if *ty == Type::Float {
            Arc::new(doubles.unary::<_, Float32Type>(|it| it as f32))
        } else {
            Arc::new(doubles)
        })
    }
}

/// The results must already have the scale of `ty`.
impl Collect<Decimal> for kinds::Exact {
    fn collect(ty: &Type, rows: impl ExactSizeIterator<Item = Option<Decimal>>, _: Limit<'_>) -> Result<ArrayRef> {
        let digits = arrow::array::Decimal128Array::from_iter(rows.map(|row| row.map(|number| number.digits)));
        Ok(Arc::new(digits.with_data_type(ty.to_arrow())))
    }
}

impl<T: AsRef<str>> Collect<T> for kinds::Text {
    fn collect(_: &Type, rows: impl ExactSizeIterator<Item = Option<T>>, mut limit: Limit<'_>) -> Result<ArrayRef> {
        let mut texts = StringBuilder::with_capacity(rows.len(), rows.len() * 16);
        for text in rows {
            limit.check(texts.values_slice().len() + text.as_ref().map_or(0, |text| text.as_ref().len()))?;
            texts.append_option(text);
        }
        Ok(Arc::new(texts.finish()))
    }
}

impl<T: AsRef<[u8]>> Collect<T> for kinds::Bytes {
    fn collect(_: &Type, rows: impl ExactSizeIterator<Item = Option<T>>, mut limit: Limit<'_>) -> Result<ArrayRef> {
        let mut all = BinaryBuilder::with_capacity(rows.len(), rows.len() * 16);
        for bytes in rows {
            limit.check(all.values_slice().len() + bytes.as_ref().map_or(0, |bytes| bytes.as_ref().len()))?;
            all.append_option(bytes);
        }
        Ok(Arc::new(all.finish()))
    }
}

impl<'a> Collect<Datum<'a>> for kinds::Any {
    fn collect(
        ty: &Type,
        rows: impl ExactSizeIterator<Item = Option<Datum<'a>>>,
        mut limit: Limit<'_>,
    ) -> Result<ArrayRef> {
        let mut data = Vec::with_capacity(rows.len());
        let mut bytes = 0;
        for datum in rows.map(Option::unwrap_or_default) {
            bytes += datum.bytes();
            limit.check(bytes)?;
            data.push(datum);
        }
        datum::build(ty, data)
    }
}

impl<'a> Collect<Vec<Datum<'a>>> for kinds::Items {
    fn collect(
        ty: &Type,
        rows: impl ExactSizeIterator<Item = Option<Vec<Datum<'a>>>>,
        limit: Limit<'_>,
    ) -> Result<ArrayRef> {
        kinds::Any::collect(ty, rows.map(|items| items.map(Datum::Items)), limit)
    }
}
