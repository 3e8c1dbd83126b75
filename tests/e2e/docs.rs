//! Keeps the docs in step with the code.

use std::{
    collections::BTreeSet,
    fmt::Write,
    path::{Path, PathBuf},
};

use deltatap_transform::sql::{FUNCTIONS, datafusion_names};
use serde_json::Value;

use crate::project::Project;

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A schema, and the alternatives that it is made of.
fn forms(schema: &Value) -> Vec<&Value> {
    let parts = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| list(&schema[key])).chain(schema.get("items"));
    std::iter::once(schema).chain(parts.flat_map(forms)).collect()
}

fn prose(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn choices(schema: &Value) -> String {
    let choice = |form: &Value| {
        let words = form.get("const").into_iter().chain(list(&form["enum"])).filter_map(Value::as_str);
        let mut names: Vec<_> = words.map(|word| format!("`{word}`")).collect();
        if form.get("description").is_some() && entries(&form["properties"]).count() == 1 {
            names.extend(list(&form["required"]).filter_map(Value::as_str).map(|word| format!("`{{{word}: ...}}`")));
        }
        let meaning = if std::ptr::eq(form, schema) || form.get("enum").is_some() {
            String::new()
        } else {
            format!(": {}", prose(form))
        };
        (!names.is_empty()).then(|| format!("<br>{}{}", names.join(", "), meaning.trim_end_matches(": ")))
    };
    forms(schema).into_iter().filter_map(choice).collect()
}

fn rows(schema: &Value, prefix: &str, wanted: &dyn Fn(&str) -> bool, out: &mut String) {
    for (name, property) in entries(&schema["properties"]).filter(|(name, _)| wanted(name)) {
        let required = if list(&schema["required"]).any(|key| key == name) { " (required)" } else { "" };
        let is_section = prefix.is_empty() && ["source", "sinks", "type"].contains(&name.as_str());
        let choices = if is_section { String::new() } else { choices(property) };
        writeln!(out, "| `{prefix}{name}`{required} | {}{choices} |", prose(property)).unwrap();
        if !is_section && choices.is_empty() {
            forms(property).into_iter().for_each(|form| rows(form, &format!("{prefix}{name}."), &|_| true, out));
            rows(&property["additionalProperties"], &format!("{prefix}{name}.NAME."), &|_| true, out);
        }
    }
}

fn section(title: &str, intro: &str, schema: &Value, wanted: &dyn Fn(&str) -> bool, out: &mut String) {
    write!(out, "\n## {title}\n\n{intro}\n\n| Key | Meaning |\n|---|---|\n").unwrap();
    rows(schema, "", wanted, out);
}

fn reference(schema: &Value) -> String {
    let mut out = String::from(
        "# Configuration reference\n\nEvery key of the [pipeline file](pipeline.md). `deltatap schema` prints the same \
         as a JSON Schema. This page is generated\nfrom it by `UPDATE_DOCS=1 cargo test --test e2e docs`.\n",
    );
    section("The file", &prose(schema), schema, &|_| true, &mut out);
    let properties = &schema["properties"];
    for (what, kinds) in [("source", &properties["source"]), ("sink", &properties["sinks"]["additionalProperties"])] {
        let kinds: Vec<_> = list(&kinds["oneOf"]).collect();
        let is_common = |name: &str| {
            name == "type" || kinds.iter().all(|kind| kind["properties"].get(name) == kinds[0]["properties"].get(name))
        };
        section(
            &format!("Any {what}"),
            &format!("Keys that every type of {what} has."),
            kinds[0],
            &is_common,
            &mut out,
        );
        for kind in &kinds {
            section(
                &format!("The {} {what}", kind["title"].as_str().unwrap()),
                &prose(kind),
                kind,
                &|name| !is_common(name),
                &mut out,
            );
        }
    }
    out
}

#[tokio::test]
async fn the_configuration_reference_is_what_the_config_types_say() {
    let schema = Project::new().run(&["schema"]).await.succeeds().stdout;
    let page = repository().join("docs/reference.md");
    let generated = reference(&serde_json::from_str(&schema).unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&page, &generated).unwrap();
    }
    assert!(!generated.contains("|  |"), "a key has no description");
    assert!(std::fs::read_to_string(page).unwrap() == generated, "run: UPDATE_DOCS=1 cargo test --test e2e docs");
}

fn function_tables() -> String {
    let mut out = String::from("| For | Functions |\n|---|---|\n");
    for (subject, tables) in FUNCTIONS {
        let functions = tables.iter().copied().flatten();
        let calls = functions.flat_map(|function| {
            let parameters = Vec::from_iter(function.parameters()).join(", ").replace(';', ",");
            let is_callable = |name: &&str| name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            function.names().filter(is_callable).map(move |name| format!("`{name}({parameters})`"))
        });
        writeln!(out, "| {subject} | {} |", Vec::from_iter(BTreeSet::from_iter(calls)).join(", ")).unwrap();
    }
    let others = Vec::from_iter(datafusion_names().iter().map(|name| format!("`{name}`"))).join(", ");
    let link = "https://datafusion.apache.org/user-guide/sql/scalar_functions.html";
    out + &format!("| Not in Spark, and [as in DataFusion]({link}) | {others} |\n")
}

#[test]
fn the_list_of_functions_is_what_the_code_has() {
    let page = repository().join("docs/sql.md");
    let text = std::fs::read_to_string(&page).unwrap();
    let (before, rest) = text.split_once("-->\n").unwrap();
    let generated = format!("{before}-->\n\n{}\n{}", function_tables(), &rest[rest.find("<!--").unwrap()..]);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&page, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(page).unwrap() == generated, "run: UPDATE_DOCS=1 cargo test --test e2e docs");
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let pages = std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([repository().join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['`', ',', '\''], "")
            };
            let has_anchor = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", page.display());
        }
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    assert!(Project::new().run(&["completions", "bash"]).await.succeeds().stdout.contains("--shard"));
}
