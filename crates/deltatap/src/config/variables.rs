//! Fills in `${VAR}`, `${VAR:-default}` and `${file:PATH}`.
//!
//! Invariant: what is filled in can neither change the file's structure nor be expanded again. That holds because
//! filling runs once, on values that are already parsed.

use deltatap_core::{Context, Error, Result};
use serde_json::Value;

use super::text::{self, MAX_BYTES};

pub(crate) fn fill(value: &mut Value, context: &Context) -> Result<()> {
    Filler { context, room: MAX_BYTES }.fill(value)
}

struct Filler<'a> {
    context: &'a Context,
    /// How many more bytes may be filled in.
    room: usize,
}

impl Filler<'_> {
    fn fill(&mut self, value: &mut Value) -> Result<()> {
        match value {
            Value::String(text) => *text = self.fill_text(text)?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(item))?,
            Value::Object(entries) => {
                entries.iter_mut().try_for_each(|(key, value)| self.fill(value).map_err(|error| error.at(key)))?;
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    fn fill_text(&mut self, mut rest: &str) -> Result<String> {
        if let Some(name) = rest.strip_prefix('$').filter(|name| is_name(name) && std::env::var_os(name).is_some()) {
            return Err(Error::config("a variable needs braces").help(format!("write `${{{name}}}`")));
        }
        let mut filled = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            filled.push_str(before);
            if before.ends_with('$') {
                filled.push('{');
                rest = after;
                continue;
            }
            let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
            let value = look_up(reference, self.context)?;
            self.room = self.room.checked_sub(value.len()).ok_or_else(|| {
                Error::config("the variables add up to more than 1 MiB").help("give the path of a large file instead")
            })?;
            filled.push_str(&value);
            rest = after;
        }
        Ok(filled + rest)
    }
}

fn look_up(reference: &str, context: &Context) -> Result<String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text = text::read(&context.path(path.trim()), "create it, or correct the path")?;
        return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    let name = name.trim();
    if !is_name(name) {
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

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|ch| ch.is_ascii_alphanumeric() || ch == '_')
}

/// The message does not quote the text, which may be a password that happens to hold `${`.
fn malformed() -> Error {
    Error::config("`${` does not start a variable")
        .help("write `${NAME}`, `${NAME:-default}` or `${file:PATH}`, or `$${` for a literal `${`")
}
