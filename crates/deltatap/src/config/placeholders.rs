//! Fills `{schema}` and `{table}` into a sink's target.

use deltatap_core::{Error, Result};

/// For the table `shop.Sales.Orders`, `{schema}_{table}` becomes `sales_orders`.
///
/// The provider chooses these names, and they go into paths, URLs and SQL. So only letters, digits, `_` and `-` are
/// allowed. They are put in lower case, because the provider may change their case and the target must not move.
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
