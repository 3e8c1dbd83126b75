//! Matches the names that people type with the names that exist.

use arrow::datatypes::Schema;

use crate::{Error, Result};

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// The index of the column called `name`, in any letter case.
pub fn find_column(schema: &Schema, name: &str) -> Result<usize> {
    const LISTED: usize = 30;
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let folded = name.to_lowercase();
    let found = names().position(|n| n == name).or_else(|| names().position(|n| n.to_lowercase() == folded));
    found.ok_or_else(|| {
        let more = if schema.fields().len() > LISTED { ", ..." } else { "" };
        let listing = format!("the columns are: {}{more}", names().take(LISTED).collect::<Vec<_>>().join(", "));
        Error::config(format!("there is no column `{name}`")).help(match nearest(name, names()) {
            Some(near) => format!("did you mean `{near}`? ({listing})"),
            None => listing,
        })
    })
}
