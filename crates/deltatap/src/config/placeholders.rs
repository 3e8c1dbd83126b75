//! Fills `{schema}` and `{table}` into a sink's target.

use deltatap_core::{Error, Result};

/// Names come from the provider and go into paths, URLs and SQL names, so none may have a meaning in any of those.
/// Their letter case means nothing to the provider, and a change of it must not move the target.
pub(super) fn fill(text: &str, table: &str) -> Result<String> {
    let mut names = table.rsplit(['.', '/']);
    let mut filled = text.to_owned();
    for placeholder in ["{table}", "{schema}"] {
        let name = names.next().unwrap_or_default();
        let is_plain = !name.is_empty() && name.chars().all(|ch| ch.is_alphanumeric() || matches!(ch, '_' | '-'));
        if !is_plain && text.contains(placeholder) {
            return Err(Error::config(format!("{name:?} cannot stand for `{placeholder}`"))
                .help("only letters, digits, `_` and `-` can; `exclude` the table and give it a pipeline of its own"));
        }
        filled = filled.replace(placeholder, &name.to_lowercase());
    }
    Ok(filled)
}
