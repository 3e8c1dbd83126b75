//! Sums that never round, so that taking a value out undoes putting it in.

use num_bigint::BigInt;

/// A float is a whole number of units of 2 to the power of minus this.
const FLOAT_PLACES: u32 = 1074;

/// `digits` times 2 to the power of `shift`, and whatever did not fit in that.
#[derive(Clone, Default)]
pub(super) struct Exact {
    digits: i128,
    shift: u32,
    rare: Option<Box<Rare>>,
}

#[derive(Clone, Default, PartialEq)]
struct Rare {
    overflow: BigInt,
    rising: i64,
    falling: i64,
}

impl Exact {
    /// `sign` is 1 or -1.
    pub(super) fn add_integer(&mut self, value: i128, sign: i64) {
        match i64::try_from(value) {
            Ok(_) => self.add(value * i128::from(sign), 0),
            Err(_) => {
                self.add(i128::from(value as u64) * i128::from(sign), 0);
                self.add((value >> 64) * i128::from(sign), 64);
            }
        }
    }

    pub(super) fn add_float(&mut self, value: f64, sign: i64) {
        if !value.is_finite() {
            let rare = self.rare.get_or_insert_default();
            rare.rising += sign * i64::from(value != f64::NEG_INFINITY);
            rare.falling += sign * i64::from(value != f64::INFINITY);
            return;
        }
        let bits = value.to_bits();
        let (exponent, fraction) = ((bits >> 52) as u32 & 0x7FF, (bits & ((1 << 52) - 1)) as i64);
        let (digits, shift) = if exponent == 0 { (fraction, 0) } else { (fraction | 1 << 52, exponent - 1) };
        self.add(i128::from(if value < 0.0 { -digits } else { digits } * sign), shift);
    }

    /// `value` has at most 65 bits.
    #[inline]
    fn add(&mut self, value: i128, shift: u32) {
        let is_near = shift.wrapping_sub(self.shift) < 60;
        match is_near.then(|| self.digits.checked_add(value << (shift - self.shift))).flatten() {
            Some(sum) => self.digits = sum,
            None => self.rescale_and_add(value, shift),
        }
    }

    fn rescale_and_add(&mut self, value: i128, shift: u32) {
        let finest = shift.min(self.shift);
        let aligned = |digits: i128, shift: u32| {
            digits.checked_shl(shift - finest).filter(|shifted| shifted >> (shift - finest) == digits)
        };
        let sum = || aligned(self.digits, self.shift)?.checked_add(aligned(value, shift)?);
        (self.digits, self.shift) = match sum() {
            _ if value == 0 => return,
            _ if self.digits == 0 => (value, shift),
            Some(sum) => (sum, finest),
            None => {
                self.rare.get_or_insert_default().overflow += BigInt::from(self.digits) << self.shift;
                (value, shift)
            }
        };
    }

    /// How many values were infinity or NaN, and how many minus infinity or NaN.
    pub(super) fn unbounded(&self) -> (i64, i64) {
        self.rare.as_ref().map_or((0, 0), |rare| (rare.rising, rare.falling))
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.digits == 0 && self.rare.as_ref().is_none_or(|rare| **rare == Rare::default())
    }

    fn whole(&self) -> BigInt {
        (BigInt::from(self.digits) << self.shift) + self.rare.as_ref().map_or(&BigInt::ZERO, |rare| &rare.overflow)
    }

    /// The sum of decimals that were added unscaled.
    pub(super) fn decimal_text(&self, scale: i8) -> String {
        format!("{}e{}", self.whole(), -i32::from(scale))
    }

    pub(super) fn float_text(&self) -> String {
        let whole = self.whole();
        let zeros = whole.trailing_zeros().map_or(FLOAT_PLACES, |zeros| (zeros as u32).min(FLOAT_PLACES));
        // Halving is multiplying by five and dividing by ten.
        let places = FLOAT_PLACES - zeros;
        format!("{}e-{places}", (whole >> zeros) * BigInt::from(5).pow(places))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_float_comes_back_after_others_came_and_went() {
        let floats = [0.0, 0.1, -23.45, 1e300, f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324];
        for kept in floats {
            let mut sum = Exact::default();
            floats.iter().for_each(|&passing| sum.add_float(passing, 1));
            sum.add_float(kept, 1);
            floats.iter().for_each(|&passing| sum.add_float(passing, -1));
            assert_eq!(sum.float_text().parse(), Ok(kept));
        }
    }

    #[test]
    fn integers_add_up_past_128_bits() {
        let mut sum = Exact::default();
        [(i128::MAX, 1), (i128::MIN, -1), (-7, 1)].into_iter().for_each(|(value, sign)| sum.add_integer(value, sign));
        assert_eq!(sum.decimal_text(2), format!("{}e-2", u128::MAX - 7));
    }
}
