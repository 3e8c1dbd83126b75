//! `format_string`, for the conversions that people use: `%s`, `%05d` and `%,.2f`.

use deltatap_core::{Error, Result};

use super::{
    Call, apply,
    rounding::{fixed_point, with_commas},
};
use crate::{
    datum::{Datum, text_literal},
    decimal::{Rounding, Wide},
    expr::Expr,
    java::double_text,
    outcome::{OVERFLOW, Otherwise},
    rows::per_row_with_nulls,
    types::Type,
};

/// What stands between a `%` and its letter.
#[derive(Clone, Copy)]
struct Layout {
    is_left_aligned: bool,
    pads_with_zeros: bool,
    has_commas: bool,
    width: usize,
    precision: Option<usize>,
}

fn unsupported() -> Error {
    Error::config("its format may have `%s` for text and numbers, `%d` for whole numbers and `%f` for doubles, one for each argument")
        .help("cast a decimal to DOUBLE or STRING, and write a time with `date_format`")
}

pub(super) fn format_string(call: &Call<'_>) -> Result<Expr> {
    let format = call.fixed_text(0)?.ok_or_else(unsupported)?;
    let mut values = call[1..].iter();
    let mut parts = Vec::new();
    let mut rest = format.as_str();
    while let Some((plain, specifier)) = rest.split_once('%') {
        let (layout, after) = specifier
            .split_at(specifier.find(|it: char| !it.is_ascii_digit() && !"-,.".contains(it)).ok_or_else(unsupported)?);
        let mut letters = after.chars();
        parts.push(text_literal(plain));
        parts.push(match letters.next() {
            Some('%') if layout.is_empty() => text_literal("%"),
            letter => converted(
                letter,
                Layout::parse(layout).ok_or_else(unsupported)?,
                values.next().ok_or_else(unsupported)?,
            )?,
        });
        rest = letters.as_str();
    }
    if values.next().is_some() {
        return Err(unsupported());
    }
    parts.iter().rev().try_fold(text_literal(rest), |later, part| apply("concat", [part, &later]))
}

fn converted(letter: Option<char>, layout: Layout, value: &Expr) -> Result<Expr> {
    let ty = value.ty();
    let is_plain = !layout.pads_with_zeros && !layout.has_commas && layout.precision.is_none();
    let value = match letter {
        Some('s')
            if is_plain && (ty.is_integral() || ty.is_floating() || matches!(ty, Type::String | Type::Boolean)) =>
        {
            value.cast(&Type::String)?
        }
        Some('d') if ty.is_integral() && layout.precision.is_none() => value.clone(),
        Some('f') if *ty == Type::Double => value.clone(),
        _ => return Err(unsupported()),
    };
    per_row_with_nulls!(Type::String, [value], |value: Any| -> Text {
        match value {
            Datum::Integer(number) => layout.number(number < 0, number.unsigned_abs().to_string()),
            Datum::Double(number) if let Some(exact) = Wide::from_f64(number) => {
                let digits = layout.precision.unwrap_or(6);
                let rounded = exact.rescaled(exact.scale.min(digits as i64), Rounding::HalfUp).or_fail(OVERFLOW)?;
                layout.number(number.is_sign_negative(), fixed_point(rounded, digits))
            }
            Datum::Double(number) => layout.padded(&double_text(number)),
            // Java writes a null as text, which a precision cuts short.
            other => layout.padded(other.as_text().unwrap_or(&"null"[..layout.precision.unwrap_or(4).min(4)])),
        }
    })
}

impl Layout {
    /// `None` for whatever Java refuses, and for a width of over 999.
    fn parse(text: &str) -> Option<Self> {
        let (flags, size) = text.split_at(text.find(|it| !"-0,".contains(it)).unwrap_or(text.len()));
        let number = |digits: &str| digits.parse().ok().filter(|it| *it < 1000 && !digits.starts_with('-'));
        let (width, precision) = match size.split_once('.') {
            Some((width, precision)) => (width, Some(number(precision)?)),
            None => (size, None),
        };
        let width = if width.is_empty() { 0 } else { number(width)? };
        let is_valid = ["", ","].contains(&flags) || width > 0 && ["-", "0", "-,", ",-"].contains(&flags);
        let has = |flag| flags.contains(flag);
        is_valid.then(|| Self {
            is_left_aligned: has('-'),
            pads_with_zeros: has('0'),
            has_commas: has(','),
            width,
            precision,
        })
    }

    fn number(self, is_negative: bool, digits: String) -> String {
        let sign = if is_negative { "-" } else { "" };
        let digits = if self.has_commas { with_commas(&digits) } else { digits };
        let zeros = if self.pads_with_zeros { self.width.saturating_sub(sign.len() + digits.len()) } else { 0 };
        self.padded(&format!("{sign}{}{digits}", "0".repeat(zeros)))
    }

    fn padded(self, text: &str) -> String {
        let spaces = " ".repeat(self.width.saturating_sub(text.encode_utf16().count()));
        if self.is_left_aligned { format!("{text}{spaces}") } else { spaces + text }
    }
}
