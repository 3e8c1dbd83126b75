//! Tells whether SQL gives what it gave in the first release, whose SQL was DataFusion's and differed from Spark's.
//!
//! A mirror or a rollup finds its rows by their values. If those have changed, it must reload once.
//!
//! Invariant: when in doubt, the answer is that they may have changed. A needless reload only costs time.

use crate::{
    Query,
    datum::{Datum, constant_of},
    expr::Expr,
    syntax::Syntax,
};

/// What has always had Spark's meaning, unless a value must first be cast to another kind.
const UNCHANGED: &str = "and or not isnull isnotnull = <> < <= > >= in between like upper lower date_trunc to_date \
    year quarter month day hour minute";

pub(crate) fn is_unchanged(queries: &[Query], bound: &[&Expr]) -> bool {
    let mut items = queries.iter().flat_map(|query| query.filter.iter().chain(&query.select));
    items.all(|item| has_unchanged_syntax(&item.syntax))
        && bound.iter().all(|expr| has_unchanged_types(expr, &mut 10_000))
}

fn has_unchanged_syntax(syntax: &Syntax) -> bool {
    match syntax {
        Syntax::Literal(_) | Syntax::Name(_) | Syntax::DoubleQuoted(_) | Syntax::Star { .. } => true,
        // A field of a null struct is among the values that the source reads differently.
        Syntax::Field(value, _) => has_unchanged_syntax(value),
        Syntax::Call(name, args) => UNCHANGED.split(' ').any(|it| it == name) && args.iter().all(has_unchanged_syntax),
        Syntax::Cast { .. } | Syntax::Lambda(..) | Syntax::Named(..) => false,
    }
}

/// Shared parts are visited at each use, so `visits_left` keeps this from taking long.
fn has_unchanged_types(expr: &Expr, visits_left: &mut usize) -> bool {
    // -0.0 used to be less than 0.0.
    let has_zero =
        |value: Datum<'_>| [&value].into_iter().chain(value.items()).any(|it| matches!(it, Datum::Double(0.0)));
    let compares_floats =
        expr.args().len() == 2 && expr.args().iter().all(|arg| arg.ty().is_floating() && arg.as_constant().is_none());
    *visits_left = visits_left.saturating_sub(1);
    *visits_left > 0
        && expr.label() != "convert"
        && !compares_floats
        && !constant_of(expr).is_some_and(has_zero)
        && expr.args().iter().all(|arg| has_unchanged_types(arg, visits_left))
}
