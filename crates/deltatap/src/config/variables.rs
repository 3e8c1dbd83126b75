//! Fills in `${VAR}`, `${VAR:-default}` and `${file:PATH}`. It runs on parsed values, once, so what is filled in can
//! neither change the file's structure nor be expanded again.

use deltatap_core::{Context, Error, Result};
use serde_json::Value;

pub(super) fn fill(value: &mut Value, context: &Context) -> Result<()> {
    match value {
        Value::String(text) => *text = fill_text(text, context)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, context))?,
        Value::Object(entries) => {
            entries.iter_mut().try_for_each(|(key, value)| fill(value, context).map_err(|error| error.at(key)))?;
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
    Ok(())
}

fn fill_text(mut rest: &str, context: &Context) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
        filled.push_str(&look_up(reference, context)?);
        rest = after;
    }
    Ok(filled + rest)
}

fn look_up(reference: &str, context: &Context) -> Result<String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let path = context.path(path.trim());
        let text = std::fs::read_to_string(&path).map_err(|cause| {
            Error::config(format!("cannot read {}", path.display()))
                .caused_by(cause)
                .help("create it, or correct the path")
        })?;
        return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    let name = name.trim();
    if name.is_empty() || !name.chars().all(|ch| ch.is_ascii_alphanumeric() || ch == '_') {
        return Err(malformed());
    }
    match (std::env::var(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Ok(value), _) => Ok(value),
        (Err(_), Some(default)) => Ok(default.into()),
        (Err(_), None) => Err(Error::config(format!("the environment variable {name} is not set"))
            .help(format!("export it, or give a default with `${{{name}:-default}}`"))),
    }
}

/// Shows nothing of the text, which may be a password that happens to hold `${`.
fn malformed() -> Error {
    Error::config("`${` does not start a variable")
        .help("write `${NAME}`, `${NAME:-default}` or `${file:PATH}`, or `$${` for a literal `${`")
}
