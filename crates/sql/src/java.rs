//! How Java reads and writes floating-point numbers as text, which Spark's casts inherit.

use std::{fmt::LowerExp, str::FromStr};

/// As `Double.toString`: `100.0`, `1.0E10`, `1.5E-4`.
pub(crate) fn double_text(number: f64) -> String {
    text(number, number, f64::MANTISSA_DIGITS)
}

pub(crate) fn float_text(number: f32) -> String {
    text(number, number.into(), f32::MANTISSA_DIGITS)
}

fn text(number: impl LowerExp, as_double: f64, mantissa_bits: u32) -> String {
    let sign = if as_double.is_sign_negative() { "-" } else { "" };
    if !as_double.is_finite() {
        return if as_double.is_nan() { "NaN".into() } else { format!("{sign}Infinity") };
    }
    let scientific = large_whole_number(as_double.abs(), mantissa_bits).unwrap_or_else(|| {
        // Java writes at least two digits, and takes the nearest: 4.9E-324 and not 5.0E-324.
        let shortest = format!("{number:e}");
        if shortest.contains('.') { shortest } else { format!("{number:.1e}") }
    });
    let (mantissa, exponent) = scientific.trim_start_matches('-').split_once('e').expect("there is an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is a number");
    let digits = mantissa.replace('.', "");
    let or_zero = |digits: &str| if digits.is_empty() { "0".to_owned() } else { digits.to_owned() };
    let digits = digits.trim_end_matches('0');
    match exponent {
        -3..0 => format!("{sign}0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
        0..7 => {
            let point = exponent as usize + 1;
            let padded = format!("{digits:0<point$}");
            format!("{sign}{}.{}", &padded[..point], or_zero(&padded[point..]))
        }
        _ => format!("{sign}{}.{}E{exponent}", &digits[..1], or_zero(&digits[1..])),
    }
}

/// Java 17 does not look for the shortest digits of a whole number that fits a `long`. It only rounds off those that
/// are finer than a quarter of the gap to the next float.
fn large_whole_number(number: f64, mantissa_bits: u32) -> Option<String> {
    if !(2_f64.powi(mantissa_bits as i32)..2_f64.powi(63)).contains(&number) {
        return None;
    }
    let whole = number as u64;
    let quarter_gap = 1_u64 << whole.ilog2().saturating_sub(mantissa_bits + 1);
    let unit = 10_u64.pow(quarter_gap.ilog10());
    Some(format!("{:e}", (whole + unit / 2) / unit * unit))
}

/// As `Double.parseDouble`, and also the other spellings of infinity and NaN that Spark takes.
pub(crate) fn parse_floating<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_matches(|letter| letter <= ' ');
    let is_suffix = |rest: &&str| rest.ends_with(|last: char| last.is_ascii_digit() || last == '.');
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).filter(is_suffix).unwrap_or(text);
    let is_signed_nan = number.len() == 4 && number.as_bytes()[1..].eq_ignore_ascii_case(b"nan");
    if is_signed_nan && !number.ends_with("NaN") { None } else { number.parse().ok() }
}

/// Drops the spaces and control characters around a value that is being cast.
pub(crate) fn trim_all(text: &str) -> &str {
    text.trim_matches(|letter: char| letter <= ' ' || letter == '\x7f')
}
