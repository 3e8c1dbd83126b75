//! What computing one row can give besides a value: a null, or an error.

use std::borrow::Cow;

/// Why a row cannot be computed. It should not quote the row, since it ends up in logs.
pub(crate) type Reason = Cow<'static, str>;

#[derive(Debug)]
pub(crate) enum NoValue {
    Null,
    Failed(Reason),
}

pub(crate) type Outcome<T> = Result<T, NoValue>;

pub(crate) const OVERFLOW: &str = "a result is too large for its type";
pub(crate) const DIVISION_BY_ZERO: &str = "division by zero";

pub(crate) fn failed(reason: impl Into<Reason>) -> NoValue {
    NoValue::Failed(reason.into())
}

/// Fails unless `holds`.
pub(crate) fn require(holds: bool, reason: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(failed(reason)) }
}

/// Gives a null unless `holds`.
pub(crate) fn null_unless(holds: bool) -> Outcome<()> {
    if holds { Ok(()) } else { Err(NoValue::Null) }
}

/// Says what the lack of a value means.
pub(crate) trait Otherwise<T> {
    fn or_null(self) -> Outcome<T>;

    fn or_fail(self, reason: &'static str) -> Outcome<T>;
}

impl<T> Otherwise<T> for Option<T> {
    fn or_null(self) -> Outcome<T> {
        self.ok_or(NoValue::Null)
    }

    fn or_fail(self, reason: &'static str) -> Outcome<T> {
        self.ok_or_else(|| failed(reason))
    }
}

impl<T, E> Otherwise<T> for Result<T, E> {
    fn or_null(self) -> Outcome<T> {
        self.ok().or_null()
    }

    fn or_fail(self, reason: &'static str) -> Outcome<T> {
        self.ok().or_fail(reason)
    }
}

/// Fails unless `number` fits a signed integer of this many bits.
pub(crate) fn fit(number: impl Into<i128>, bits: u32) -> Outcome<i64> {
    let number = number.into();
    require(matches!(number >> (bits - 1), 0 | -1), OVERFLOW)?;
    Ok(number as i64)
}

/// Fails if one value would take more than 16 MiB. It is for functions that make a value of any size from a number.
pub(crate) fn limit_size(count: i64, bytes_each: usize) -> Outcome<usize> {
    let count = count.max(0) as usize;
    require(count.saturating_mul(bytes_each) <= 16 << 20, "it would make a value of more than 16 MiB")?;
    Ok(count)
}
