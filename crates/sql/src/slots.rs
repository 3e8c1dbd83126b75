//! Takes a batch of rows through a plan's filters and explodes.
//!
//! Invariant: an explode gives its rows in pieces of bounded size. A row with a long array, whose other columns are
//! repeated for each element, must not have to fit in memory all at once.

use std::collections::BTreeSet;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray},
    buffer::BooleanBuffer,
    compute::{FilterBuilder, take},
};
use deltatap_core::{Error, Result};

use crate::{
    expr::{Expr, Frame},
    functions::Elements,
    plan::Step,
    values::Values,
};

const PIECE_BYTES: usize = 16 << 20;
const PIECE_ROWS: usize = 1 << 16;

/// Rows, as one column for each slot. Slots that nothing reads any more are dropped, so they are not copied.
pub(crate) struct Slots {
    pub(crate) columns: Vec<Option<ArrayRef>>,
    pub(crate) rows: usize,
}

/// One batch on its way through the steps.
pub(crate) struct Passage {
    /// The last is worked on first, which keeps the rows in order.
    waiting: Vec<Waiting>,
}

enum Waiting {
    Rows {
        slots: Slots,
        next_step: usize,
    },
    /// The elements from `first` on have not been given out yet.
    Elements {
        slots: Slots,
        elements: Elements,
        step: usize,
        first: usize,
        piece_rows: usize,
    },
}

impl Passage {
    pub(crate) fn new(slots: Slots) -> Self {
        Self { waiting: vec![Waiting::Rows { slots, next_step: 0 }] }
    }

    /// The next rows that have passed all of `steps`, with at least the slots that are `wanted`. There is always a first
    /// piece, though it may be empty.
    pub(crate) fn next_piece(&mut self, steps: &[Step], wanted: &BTreeSet<usize>) -> Result<Option<Slots>> {
        let needed_from = |step: usize| &slots_read(&steps[step..], &[]) | wanted;
        while let Some(waiting) = self.waiting.pop() {
            let next = match waiting {
                Waiting::Rows { slots, next_step } => match steps.get(next_step) {
                    None => return Ok(Some(slots)),
                    Some(Step::Filter(_)) => {
                        let end = next_step
                            + steps[next_step..].iter().take_while(|it| matches!(it, Step::Filter(_))).count();
                        let slots = slots.filtered(&slots.passing(&steps[next_step..end])?, &needed_from(end))?;
                        Waiting::Rows { slots, next_step: end }
                    }
                    Some(Step::Explode { array, keeps_empty, .. }) => {
                        let arrays = whole_column(slots.frame().evaluate(array), slots.rows, "`explode`")?;
                        let elements = Elements::of(&arrays, *keeps_empty)?;
                        let slots = slots.with_rows(slots.rows, &needed_from(next_step + 1), |it| Ok(it.clone()))?;
                        let piece_rows = piece_rows(&slots, &elements);
                        Waiting::Elements { slots, elements, step: next_step, first: 0, piece_rows }
                    }
                },
                Waiting::Elements { slots, elements, step, first, piece_rows } => {
                    let Step::Explode { slot, .. } = steps[step] else { unreachable!("elements come from an explode") };
                    let count = piece_rows.min(elements.rows.len() - first);
                    let rows = elements.rows.slice(first, count);
                    let mut piece = slots.with_rows(count, &needed_from(step + 1), |it| Ok(take(it, &rows, None)?))?;
                    piece.columns[slot] = Some(elements.values.slice(first, count));
                    piece.columns[slot + 1] = Some(elements.indices.slice(first, count));
                    if first + count < elements.rows.len() {
                        self.waiting.push(Waiting::Elements {
                            slots,
                            elements,
                            step,
                            first: first + count,
                            piece_rows,
                        });
                    }
                    Waiting::Rows { slots: piece, next_step: step + 1 }
                }
            };
            self.waiting.push(next);
        }
        Ok(None)
    }
}

/// It assumes the worst: that the row with the longest array is also the largest, in proportion.
fn piece_rows(slots: &Slots, elements: &Elements) -> usize {
    let bytes: usize = slots.columns.iter().flatten().map(|column| Values::from(column.clone()).bytes()).sum();
    let largest_row = bytes.saturating_mul(elements.most_in_a_row()) / elements.rows.len().max(1);
    (PIECE_BYTES / largest_row.max(1)).clamp(1, PIECE_ROWS)
}

pub(crate) fn slots_read(steps: &[Step], outputs: &[Expr]) -> BTreeSet<usize> {
    steps.iter().map(Step::expr).chain(outputs).flat_map(Expr::columns).copied().collect()
}

impl Slots {
    pub(crate) fn frame(&self) -> Frame<'_> {
        Frame::of_columns(&self.columns, self.rows)
    }

    fn with_rows(
        &self,
        rows: usize,
        needed: &BTreeSet<usize>,
        select: impl Fn(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<Self> {
        let column = |(slot, column): (usize, &Option<ArrayRef>)| {
            column.as_ref().filter(|_| needed.contains(&slot)).map(&select).transpose()
        };
        Ok(Self { columns: self.columns.iter().enumerate().map(column).collect::<Result<_>>()?, rows })
    }

    pub(crate) fn filtered(&self, passing: &BooleanBuffer, needed: &BTreeSet<usize>) -> Result<Self> {
        let filter = FilterBuilder::new(&BooleanArray::from(passing.clone())).optimize().build();
        self.with_rows(filter.count(), needed, |column| Ok(filter.filter(column)?))
    }

    /// The rows that meet all of `filters`. A filter's failure counts only in a row that met those before it.
    pub(crate) fn passing(&self, filters: &[Step]) -> Result<BooleanBuffer> {
        let frame = self.frame();
        let mut passing = BooleanBuffer::new_set(self.rows);
        for condition in filters.iter().map(Step::expr) {
            // Once most rows are out, copying the others costs less than computing for all.
            let is_costly = condition.args().iter().any(|arg| !arg.args().is_empty());
            if is_costly && passing.count_set_bits() < self.rows / 2 {
                let few = self.filtered(&passing, condition.columns())?;
                let holds = rows_that_hold(&whole_column(few.frame().evaluate(condition), few.rows, "`where`")?);
                let mut verdicts = holds.iter();
                passing = passing.iter().map(|is_in| is_in && verdicts.next() == Some(true)).collect();
            } else {
                let mut verdicts = frame.evaluate(condition).and_then(|verdicts| verdicts.expanded(self.rows));
                verdicts.iter_mut().for_each(|verdicts| verdicts.failures.retain(|(row, _)| passing.value(*row)));
                passing = &passing & &rows_that_hold(&whole_column(verdicts, self.rows, "`where`")?);
            }
        }
        Ok(passing)
    }
}

fn rows_that_hold(verdicts: &ArrayRef) -> BooleanBuffer {
    let holds = verdicts.as_boolean().values();
    verdicts.nulls().map_or_else(|| holds.clone(), |nulls| holds & nulls.inner())
}

/// Fails if any row has.
pub(crate) fn whole_column(values: Result<Values>, rows: usize, what: &str) -> Result<ArrayRef> {
    let reason = match values.and_then(|values| values.expanded(rows)) {
        Ok(Values { array, failures, .. }) if failures.is_empty() => return Ok(array),
        Ok(values) => values.failures[0].1.to_string(),
        Err(error) => error.to_string(),
    };
    Err(Error::data(format!("cannot compute {what}: {reason}")).help(
        "guard it with `CASE` or `nullif`, use a function such as `try_cast`, `try_divide`, `try_to_date` or \
         `try_parse_json`, or compute in a wider type, as in `qty * 1000L`",
    ))
}
