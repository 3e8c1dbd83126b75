//! Compares `CHAR` columns as Spark does.
//!
//! A `CHAR(4)` that was given `NL` reads as `NL` and two spaces. So that `code = 'NL'` still holds, both sides of a
//! comparison are padded to one length. Spark does that only where the column itself meets a constant or another
//! `CHAR` column. It does not for `upper(code)`, a struct's field, a `STRING` column, `LIKE` or `BETWEEN`.

use deltatap_core::Result;

use crate::{
    datum::{constant_of, text_literal},
    expr::Expr,
    functions::apply,
    types::Type,
};

/// `declared` has the length of each argument that is a `CHAR` column.
pub(crate) fn pad_if_compared(function: &str, args: &mut [Expr], declared: &[Option<usize>]) -> Result<()> {
    let compared: Vec<usize> = match function {
        "=" | "<>" | "<" | "<=" | ">" | ">=" | "<=>" | "in" => (0..args.len()).collect(),
        // The subject, and what follows each `WHEN`.
        "case of" => [0].into_iter().chain((1..args.len() - 1).step_by(2)).collect(),
        _ => return Ok(()),
    };
    let length = |index: &usize| {
        let constant = constant_of(&args[*index]).filter(|_| matches!(args[*index].ty(), Type::String | Type::Null));
        declared[*index].or_else(|| Some(constant?.as_text().map_or(0, |text| text.chars().count())))
    };
    let lengths: Option<Vec<usize>> = compared.iter().map(length).collect();
    let Some(lengths) = lengths.filter(|_| compared.iter().any(|index| declared[*index].is_some())) else {
        return Ok(());
    };
    let longest = lengths.iter().copied().max().unwrap_or_default();
    // A column that stays bare can still be used to skip files.
    for (index, length) in compared.into_iter().zip(lengths).filter(|(_, length)| *length < longest) {
        args[index] = apply("concat", [&args[index], &text_literal(&" ".repeat(longest - length))])?;
    }
    Ok(())
}
