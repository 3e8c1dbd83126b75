//! Standard output, for commands that print text or a listing.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, RecordBatch, StringArray},
    datatypes::{DataType, Field, Schema},
};
use deltatap_core::{Error, Result};
use deltatap_format::{Format, text};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ListFormat {
    /// Aligned text
    Table,
    /// One object a line
    Json,
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed("cannot write the output").caused_by(cause))
        }
        _ => Ok(()),
    }
}

pub(crate) fn print(text: impl std::fmt::Display) -> Result<()> {
    unless_closed(writeln!(io::stdout(), "{text}"))
}

/// Prints JSON objects. A table shows only their `columns`.
pub(super) fn list(format: ListFormat, columns: &[&str], items: &[Value]) -> Result<()> {
    if format == ListFormat::Json {
        return items.iter().try_for_each(print);
    }
    let cells = |column: &&str| {
        let text = |item: &Value| match &item[column] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Arc::new(StringArray::from_iter_values(items.iter().map(text))) as ArrayRef
    };
    let fields: Vec<_> = columns.iter().map(|column| Field::new(*column, DataType::Utf8, false)).collect();
    let rows = RecordBatch::try_new(Schema::new(fields).into(), columns.iter().map(cells).collect())?;
    unless_closed(io::stdout().write_all(&text(&rows, Format::Table)?))
}
