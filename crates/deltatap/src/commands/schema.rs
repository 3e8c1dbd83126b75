//! `deltatap schema`: prints the pipeline file's JSON Schema, put together from the registered sources and sinks.

use deltatap_core::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{App, output::print};
use crate::{
    config::{PipelineSection, SinkSection, SourceSection},
    exit::Exit,
};

pub(crate) fn run(app: &App) -> Result<Exit> {
    let generator = &mut SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let sources: Vec<_> = app.registry.sources().map(|kind| (kind.kind(), kind.schema(generator))).collect();
    let sinks: Vec<_> = app.registry.sinks().map(|kind| (kind.kind(), kind.schema(generator))).collect();
    let mut schema = generator.root_schema_for::<PipelineSection>().to_value();
    schema["title"] = "deltatap pipeline".into();
    schema["properties"]["source"]["oneOf"] = kinds::<SourceSection>(sources, generator);
    schema["properties"]["sinks"]["additionalProperties"] = json!({"oneOf": kinds::<SinkSection>(sinks, generator)});
    loosen(&mut schema);
    print(format!("{schema:#}")).map(|()| Exit::Done)
}

/// One schema for each type of source or sink. It has that type's own keys and those of `Common`.
fn kinds<Common: JsonSchema>(kinds: Vec<(&str, Schema)>, generator: &mut SchemaGenerator) -> Value {
    let common = Common::json_schema(generator).to_value();
    let joined = |(kind, own): (&str, Schema)| {
        let mut schema = own.to_value();
        for (name, property) in common["properties"].as_object().into_iter().flatten() {
            schema["properties"][name] = property.clone();
        }
        schema["properties"]["type"]["const"] = kind.into();
        let required = [&common["required"], &schema["required"]].into_iter().filter_map(Value::as_array).flatten();
        schema["required"] = required.cloned().collect();
        schema["title"] = kind.into();
        schema
    };
    kinds.into_iter().map(joined).collect()
}

/// Makes the schema accept text wherever the pipeline file does. Text may stand for a list of one item. It may also
/// stand for a number or a flag, because `${VAR}` can supply those.
fn loosen(schema: &mut Value) {
    match schema {
        Value::Object(entries) => {
            let kinds =
                entries.get("type").map(|kinds| kinds.as_array().cloned().unwrap_or_else(|| vec![kinds.clone()]));
            let takes_text = |kind: &Value| ["array", "integer", "number", "boolean"].iter().any(|name| kind == name);
            if let Some(mut kinds) =
                kinds.filter(|kinds| kinds.iter().any(takes_text) && !kinds.contains(&"string".into()))
            {
                kinds.push("string".into());
                entries["type"] = kinds.into();
            }
            // In a map of settings, such as `properties`, any single value is read as text.
            if let Some(values) = entries.get_mut("additionalProperties").filter(|values| values["type"] == "string") {
                values["type"] = json!(["string", "number", "boolean"]);
            }
            entries.values_mut().for_each(loosen);
        }
        Value::Array(items) => items.iter_mut().for_each(loosen),
        _ => {}
    }
}
