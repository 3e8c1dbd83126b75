//! Brings a commit into the form that the kernel's checkpoint writer insists on.
//!
//! Spark reads a commit that leaves out required fields, and older versions of deltalake wrote null properties. The
//! kernel refuses both.

use bytes::Bytes;
use deltatap_core::{Error, Result};
use serde_json::{Map, Value, json};

pub(super) fn complete(json: &[u8]) -> Result<Bytes> {
    let actions = serde_json::Deserializer::from_slice(json).into_iter::<Map<String, Value>>();
    let mut actions: Vec<_> =
        actions.collect::<Result<_, _>>().map_err(|cause| Error::failed("a commit is damaged").caused_by(cause))?;
    // Within a commit, an add must win over a remove of the same file. The kernel keeps whichever comes first.
    actions.sort_by_key(|action| action.contains_key("remove"));
    let mut completed = Vec::with_capacity(json.len());
    for mut action in actions {
        for (kind, fields) in &mut action {
            if let Value::Object(fields) = fields {
                fill_in(kind, fields);
            }
        }
        serde_json::to_writer(&mut completed, &action).expect("JSON has only string keys");
        completed.push(b'\n');
    }
    Ok(completed.into())
}

fn fill_in(kind: &str, fields: &mut Map<String, Value>) {
    let defaults = match kind {
        "add" => vec![("partitionValues", json!({})), ("modificationTime", json!(0)), ("dataChange", json!(true))],
        "remove" => vec![("dataChange", json!(true))],
        "protocol" => vec![("minWriterVersion", json!(0))],
        "metaData" => vec![
            ("format", json!({"provider": "parquet"})),
            ("schemaString", json!("")),
            ("partitionColumns", json!([])),
            ("configuration", json!({})),
        ],
        _ => return,
    };
    for (name, default) in defaults {
        if fields.get(name).is_none_or(Value::is_null) {
            fields.insert(name.into(), default);
        }
    }
    if let Some(Value::Object(format)) = fields.get_mut("format") {
        format.entry("options").or_insert(json!({}));
    }
    for name in ["configuration", "tags"] {
        if let Some(Value::Object(entries)) = fields.get_mut(name) {
            entries.retain(|_, value| !value.is_null());
        }
    }
}
