//! Exact numbers of up to 38 digits, with Spark's rounding.

use std::fmt;

use arrow::datatypes::i256;

use crate::{
    outcome::{OVERFLOW, Otherwise, Outcome, require},
    types::Type,
};

pub(crate) const MAX_PRECISION: u8 = 38;

/// The number `digits / 10^scale`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Decimal {
    pub(crate) digits: i128,
    pub(crate) scale: u8,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    /// A half goes away from zero.
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
}

/// An intermediate result, which may have more digits than a decimal can, and any scale.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wide {
    pub(crate) digits: i256,
    pub(crate) scale: i64,
}

fn power_of_ten(exponent: i64) -> Option<i256> {
    match u32::try_from(exponent).ok()? {
        small @ ..=38 => Some(i256::from_i128(10_i128.pow(small))),
        large => i256::from_i128(10).checked_pow(large),
    }
}

impl Decimal {
    pub(crate) fn new(digits: i128, scale: u8) -> Self {
        Self { digits, scale }
    }

    pub(crate) fn wide(self) -> Wide {
        Wide { digits: i256::from_i128(self.digits), scale: self.scale.into() }
    }

    /// The part before the point.
    pub(crate) fn truncated(self) -> i128 {
        self.digits / 10_i128.pow(self.scale.into())
    }

    /// The nearest double.
    pub(crate) fn to_f64(self) -> f64 {
        // One division is correctly rounded only if both of its sides are exact.
        if self.digits.unsigned_abs() < 1 << 53 && self.scale <= 22 {
            return self.digits as i64 as f64 / 10_i128.pow(self.scale.into()) as f64;
        }
        self.to_string().parse().expect("a decimal reads as a double")
    }

    /// As Java's `BigDecimal.toString`, which writes a small number with an exponent: `1.0E-7`.
    pub(crate) fn to_java_string(self) -> String {
        let digits = self.digits.unsigned_abs().to_string();
        let exponent = digits.len() as i32 - 1 - i32::from(self.scale);
        if exponent >= -6 {
            return self.to_string();
        }
        let (first, rest) = digits.split_at(1);
        let sign = if self.digits < 0 { "-" } else { "" };
        format!("{sign}{first}{}{rest}E{exponent}", if rest.is_empty() { "" } else { "." })
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self::new(number.into(), 0)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:01$}", self.digits.unsigned_abs(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        write!(f, "{}{whole}{}{fraction}", if self.digits < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
    }
}

impl Wide {
    /// Reads `-12.5` or `1.25e1`. Digits after the 70th are dropped, since they cannot change a rounded result.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i32 = exponent.parse().ok()?;
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if all().next().is_none() || !all().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = || all().skip_while(|byte| *byte == b'0');
        let ten = i256::from_i128(10);
        let append =
            |so_far: i256, byte: u8| so_far.wrapping_mul(ten).wrapping_add(i256::from_i128((byte - b'0').into()));
        let digits = significant().take(70).fold(i256::ZERO, append);
        let dropped = significant().skip(70).count() as i64;
        let scale = fraction.len() as i64 - i64::from(exponent) - dropped;
        Some(Self { digits: if mantissa.starts_with('-') { -digits } else { digits }, scale })
    }

    /// The number that Java prints for a double. `None` for NaN and infinity.
    pub(crate) fn from_f64(number: f64) -> Option<Self> {
        Self::parse(&crate::java::double_text(number))
    }

    pub(crate) fn to_f64(self) -> f64 {
        format!("{}e{}", self.digits, -self.scale).parse().expect("digits and an exponent read as a double")
    }

    /// `None` if it would have too many digits.
    pub(crate) fn rescaled(self, scale: i64, rounding: Rounding) -> Option<Self> {
        let digits = match scale - self.scale {
            0 => self.digits,
            _ if self.digits == i256::ZERO => i256::ZERO,
            more @ 1.. => self.digits.checked_mul(power_of_ten(more)?)?,
            fewer => divide(self.digits, power_of_ten(-fewer).unwrap_or(i256::MAX), rounding),
        };
        Some(Self { digits, scale })
    }

    /// Rounds to the scale of `ty`, and fails if the result is too large for it.
    pub(crate) fn to(self, ty: &Type) -> Outcome<Decimal> {
        let Type::Decimal(precision, scale) = *ty else { unreachable!("{ty} is not a decimal") };
        let rounded = self.rescaled(scale.into(), Rounding::HalfUp);
        let digits = rounded.and_then(|it| it.digits.to_i128()).or_fail(OVERFLOW)?;
        require(digits.unsigned_abs() < 10_u128.pow(precision.into()), OVERFLOW)?;
        Ok(Decimal::new(digits, scale))
    }

    /// Rounds to a whole number.
    pub(crate) fn to_whole(self, rounding: Rounding) -> Outcome<i128> {
        self.rescaled(0, rounding).and_then(|it| it.digits.to_i128()).or_fail(OVERFLOW)
    }

    /// The digits of both numbers at the greater of their scales, and that scale.
    pub(crate) fn aligned(a: Decimal, b: Decimal) -> (i256, i256, i64) {
        let scale = a.scale.max(b.scale).into();
        let digits = |it: Decimal| it.wide().rescaled(scale, Rounding::HalfUp).expect("76 digits fit").digits;
        (digits(a), digits(b), scale)
    }

    pub(crate) fn product(a: Decimal, b: Decimal) -> Self {
        let digits = i256::from_i128(a.digits).wrapping_mul(i256::from_i128(b.digits));
        Self { digits, scale: i64::from(a.scale) + i64::from(b.scale) }
    }

    /// `a / b`, rounded to `scale`. `b` is not zero.
    pub(crate) fn quotient(a: Decimal, b: Decimal, scale: u8) -> Outcome<Self> {
        let shift = i64::from(scale) + i64::from(b.scale) - i64::from(a.scale);
        let shifted = |it: Decimal, by: i64| i256::from_i128(it.digits).checked_mul(power_of_ten(by.max(0))?);
        let (dividend, divisor) = shifted(a, shift).zip(shifted(b, -shift)).or_fail(OVERFLOW)?;
        Ok(Self { digits: divide(dividend, divisor, Rounding::HalfUp), scale: scale.into() })
    }
}

pub(crate) fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let quotient = match dividend.to_i128().zip(divisor.to_i128()) {
        Some((small, by)) if by != -1 => i256::from_i128(small / by),
        _ => dividend.wrapping_div(divisor),
    };
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let against_half = rest.cmp(&divisor.wrapping_abs().wrapping_sub(rest));
    let goes_away_from_zero = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::HalfUp => against_half.is_ge(),
        Rounding::HalfEven => against_half.is_gt() || against_half.is_eq() && quotient.as_i128() & 1 == 1,
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
    };
    match (goes_away_from_zero, is_negative) {
        (false, _) => quotient,
        (true, true) => quotient.wrapping_sub(i256::ONE),
        (true, false) => quotient.wrapping_add(i256::ONE),
    }
}

/// The type of a result that would need these many digits. Past 38, digits after the point give way, but at least six
/// of them stay.
pub(crate) fn result_type(precision: u8, scale: u8) -> Type {
    if precision <= MAX_PRECISION {
        return Type::Decimal(precision, scale);
    }
    Type::Decimal(MAX_PRECISION, MAX_PRECISION.saturating_sub(precision - scale).max(scale.min(6)))
}
