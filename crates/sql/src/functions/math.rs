//! Functions of doubles, and of the bits of whole numbers.
//!
//! They use `libm` and not the system's library, so that every machine gives the same last digit.

use datafusion_spark::function::{bitmap, bitwise, math};
use deltatap_core::{Error, Result};

use super::{Call, Function, function, library::from_library};
use crate::{
    coercion::{implicitly, unify},
    datum::{Datum, literal},
    expr::Expr,
    outcome::{OVERFLOW, Otherwise, null_unless},
    rows::{function, per_row},
    types::Type,
};

pub(super) const FUNCTIONS: &[Function] = &[
    function("pi", "", |_| Ok(literal(Type::Double, Datum::Double(std::f64::consts::PI)))),
    function("e", "", |_| Ok(literal(Type::Double, Datum::Double(std::f64::consts::E)))),
    function("sqrt", "number", |call| of_double(call, f64::sqrt)),
    function("cbrt", "number", |call| of_double(call, libm::cbrt)),
    function("exp", "number", |call| of_double(call, libm::exp)),
    function("expm1", "number", |call| of_double(call, libm::expm1)),
    function("ln", "number", |call| logarithm(call, 0.0, libm::log)),
    function("log10", "number", |call| logarithm(call, 0.0, libm::log10)),
    function("log2", "number", |call| logarithm(call, 0.0, |number| libm::log(number) / std::f64::consts::LN_2)),
    function("log1p", "number", |call| logarithm(call, -1.0, libm::log1p)),
    function("log", "[number], number", |call| match call.len() {
        1 => logarithm(call, 0.0, libm::log),
        _ => function!(call, |base: Double, number: Double| -> Double {
            null_unless(!(base <= 0.0 || number <= 0.0))?;
            libm::log(number) / libm::log(base)
        }),
    }),
    function("pow, power", "number, number", |call| {
        // In C, 1 to any power is 1. In Java it is NaN unless the power is finite.
        of_two_doubles(
            call,
            |base, power| if base.abs() == 1.0 && !power.is_finite() { f64::NAN } else { libm::pow(base, power) },
        )
    }),
    function("hypot", "number, number", |call| of_two_doubles(call, libm::hypot)),
    function("sin", "number", |call| of_double(call, libm::sin)),
    function("cos", "number", |call| of_double(call, libm::cos)),
    function("tan", "number", |call| of_double(call, libm::tan)),
    function("cot", "number", |call| of_double(call, |angle| 1.0 / libm::tan(angle))),
    function("sec", "number", |call| of_double(call, |angle| 1.0 / libm::cos(angle))),
    function("csc", "number", |call| of_double(call, |angle| 1.0 / libm::sin(angle))),
    function("asin", "number", |call| of_double(call, libm::asin)),
    function("acos", "number", |call| of_double(call, libm::acos)),
    function("atan", "number", |call| of_double(call, libm::atan)),
    function("atan2", "number, number", |call| of_two_doubles(call, |y, x| libm::atan2(y + 0.0, x + 0.0))),
    function("sinh", "number", |call| of_double(call, libm::sinh)),
    function("cosh", "number", |call| of_double(call, libm::cosh)),
    function("tanh", "number", |call| of_double(call, libm::tanh)),
    function("asinh", "number", |call| of_double(call, libm::asinh)),
    function("acosh", "number", |call| {
        of_double(call, |number| if number < 1.0 { f64::NAN } else { libm::acosh(number) })
    }),
    function("atanh", "number", |call| of_double(call, |it| 0.5 * (libm::log1p(it) - libm::log1p(-it)))),
    function("degrees", "number", |call| of_double(call, f64::to_degrees)),
    function("radians", "number", |call| of_double(call, f64::to_radians)),
    function("sign, signum", "operand", |call| {
        let number = match call[0].ty().is_interval() {
            true => per_row!(Type::Double, call.to_vec(), |amount: Long| -> Double { amount as f64 })?,
            false => call[0].clone(),
        };
        of_double(&call.with([number]), |number| if number == 0.0 { number } else { number.signum() })
    }),
    function("factorial", "count", |call| from_library(&math::factorial(), call.cast_to(&[Type::Int])?, &Type::Long)),
    function("width_bucket", "number, number, number, count", width_bucket),
    function("bin", "integer", |call| function!(call, |number: Long| -> Text { format!("{number:b}") })),
    function("conv", "number_text, base, base", conv),
    function("&", "integer, integer", |call| on_bits(call, |a, b| a & b)),
    function("|", "integer, integer", |call| on_bits(call, |a, b| a | b)),
    function("^", "integer, integer", |call| on_bits(call, |a, b| a ^ b)),
    function("~", "integer", |call| {
        on_bits(&call.expect(0, WHOLE, Type::is_integral)?.with([call[0].clone(), call[0].clone()]), |a, _| !a)
    }),
    function("shiftleft", "integer, count", |call| shift(call, |number, by, _| number << by)),
    function("shiftright", "integer, count", |call| shift(call, |number, by, _| number >> by)),
    function("shiftrightunsigned", "integer, count", |call| {
        shift(call, |number, by, bits| ((number as u64 & u64::MAX >> (64 - bits)) >> by) as i64)
    }),
    function("bit_count", "integer", |call| {
        call.expect(0, WHOLE, |ty| ty.is_integral() || *ty == Type::Boolean)?;
        per_row!(Type::Int, [call[0].cast(&Type::Long)?], |number: Long| -> Int { number.count_ones().into() })
    }),
    function("bit_get, getbit", "integer, count", |call| {
        let number = if call.expect(0, WHOLE, Type::is_integral)?[0].ty() == &Type::Null {
            call.arg(0, &Type::Int)?
        } else {
            call[0].clone()
        };
        from_library(&bitwise::bit_get(), vec![number, call.arg(1, &Type::Int)?], &Type::Byte)
    }),
    function("bitmap_bit_position", "integer", |call| {
        function!(call, |number: Long| -> Long {
            (if number > 0 { number - 1 } else { number.wrapping_neg() }) % BITMAP_BITS
        })
    }),
    function("bitmap_bucket_number", "integer", |call| {
        function!(call, |number: Long| -> Long {
            if number > 0 { 1 + (number - 1) / BITMAP_BITS } else { number / BITMAP_BITS }
        })
    }),
    function("bitmap_count", "bytes", |call| {
        if *call[0].ty() != Type::Binary {
            return Err(call.wrong_type(0, "binary"));
        }
        from_library(&bitmap::bitmap_count(), call.to_vec(), &Type::Long)
    }),
];

const BITMAP_BITS: i64 = 32_768;
const WHOLE: &str = "a whole number";

fn of_double(call: &Call<'_>, compute: fn(f64) -> f64) -> Result<Expr> {
    function!(call, |number: Double| -> Double { compute(number) })
}

fn of_two_doubles(call: &Call<'_>, compute: fn(f64, f64) -> f64) -> Result<Expr> {
    function!(call, |a: Double, b: Double| -> Double { compute(a, b) })
}

/// It is null at and below `asymptote`.
fn logarithm(call: &Call<'_>, asymptote: f64, compute: fn(f64) -> f64) -> Result<Expr> {
    function!(call, |number: Double| -> Double {
        null_unless(number > asymptote || number.is_nan())?;
        compute(number)
    })
}

fn on_bits(call: &Call<'_>, compute: fn(i64, i64) -> i64) -> Result<Expr> {
    let (ty, sides) = unify(call)?;
    let ty = if ty == Type::Null { Type::Int } else { ty };
    if !ty.is_integral() {
        return Err(Error::config(format!("`{}` takes whole numbers where it is given {ty}", call.name)));
    }
    per_row!(ty, sides, |a: Long, b: Long| -> Long { compute(a, b) })
}

/// As in Java, the count is taken modulo the number of bits.
fn shift(call: &Call<'_>, compute: fn(i64, u32, u32) -> i64) -> Result<Expr> {
    let ty = if call[0].ty() == &Type::Long { Type::Long } else { Type::Int };
    let bits = ty.bits();
    per_row!(ty.clone(), call.cast_to(&[ty.clone(), Type::Int])?, |number: Long, by: Int| -> Long {
        compute(number, by as u32 % bits, bits)
    })
}

fn width_bucket(call: &Call<'_>) -> Result<Expr> {
    let are_intervals = call[..3].iter().all(|arg| arg.ty().is_interval());
    let mut args = Vec::new();
    for arg in &if are_intervals { unify(&call[..3])?.1 } else { call[..3].to_vec() } {
        args.push(match are_intervals {
            true => per_row!(Type::Double, [arg.clone()], |amount: Long| -> Double { amount as f64 })?,
            false => implicitly(arg, &Type::Double)?,
        });
    }
    args.push(call.arg(3, &Type::Long)?);
    per_row!(Type::Long, args, |value: Double, first: Double, last: Double, count: Long| -> Long {
        null_unless((1..i64::MAX).contains(&count) && !value.is_nan() && first != last)?;
        null_unless(first.is_finite() && last.is_finite())?;
        // The buckets may run downwards.
        let [value, first, last] = [value, first, last].map(|number| if first < last { number } else { -number });
        match value {
            _ if value < first => 0,
            _ if value >= last => count + 1,
            _ => ((count as f64 * (value - first) / (last - first)) as i64).wrapping_add(1),
        }
    })
}

/// Numbers are unsigned and of 64 bits, unless the new base is negative.
fn conv(call: &Call<'_>) -> Result<Expr> {
    function!(call, |text: Text, from: Int, to: Int| -> Text {
        let text = text.trim_matches(' ');
        null_unless((2..=36).contains(&from) && (2..=36).contains(&to.abs()) && !text.is_empty())?;
        let mut is_negative = text.starts_with('-');
        let mut digits = text[usize::from(is_negative)..].chars().map_while(|digit| digit.to_digit(from as u32));
        let append = |so_far: u64, digit| so_far.checked_mul(from as u64)?.checked_add(u64::from(digit));
        let mut number = digits.try_fold(0, append).or_fail(OVERFLOW)? as i64;
        if is_negative && to > 0 {
            number = if number < 0 { -1 } else { -number };
        } else if to < 0 && number < 0 {
            number = number.wrapping_neg();
            is_negative = true;
        }
        let sign = if is_negative && to < 0 { "-" } else { "" };
        format!(
            "{sign}{}",
            num_bigint::BigUint::from(number as u64).to_str_radix(to.unsigned_abs() as u32).to_uppercase()
        )
    })
}
