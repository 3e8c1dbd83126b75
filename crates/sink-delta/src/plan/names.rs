//! Refuses column names that would stop Spark from altering the table.

use deltatap_core::{Error, Result};
use deltatap_delta_log::Schema;

use super::features::walk_fields;

/// Spark allows these in names only under column mapping, which we do not write.
const RESERVED: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// Fails if Spark would refuse every `ALTER TABLE` of a table with this schema.
pub(super) fn check_alterable(schema: &Schema) -> Result<()> {
    let mut refused = None;
    walk_fields(schema, &mut |field, _| {
        if refused.is_none() && field.name.contains(RESERVED) {
            refused = Some(field);
        }
    });
    let Some(field) = refused else { return Ok(()) };
    let name = &field.name;
    let help = if schema.fields.contains(field) {
        let words: Vec<_> =
            name.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        format!("give it another name in `select`, as in `{name}` AS {}", words.join("_"))
    } else {
        "it is a field of a struct: select it under another name, or rebuild the struct with `named_struct`".into()
    };
    Err(Error::config(format!(
        "Spark could not alter a Delta table with the column `{name}`, because the name has a space or one of ,;{{}}()="
    ))
    .help(help))
}
