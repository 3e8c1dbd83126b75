//! `deltatap describe`: shows a table's definition, or a share and its token.

use deltatap_core::{Error, Result, TableBrowser};
use deltatap_format::printable;
use serde_json::{Value, json};

use super::{
    App,
    address::ConnectionArgs,
    output::{ListFormat, ListFormatArg, list, print},
    time_travel::TimeTravel,
};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// PROFILE, PROFILE#share, PROFILE#share.schema.table, or the path or URL of a Delta table
    address: String,
    #[command(flatten)]
    at: TimeTravel,
    #[command(flatten)]
    output: ListFormatArg,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let description = match args.connection.catalog(&app.registry, &args.address)? {
        Some(_) if args.at.is_given() => {
            return Err(Error::config("only a table has versions").help("name one as `PROFILE#share.schema.table`"));
        }
        Some(catalog) => catalog.describe_catalog().await?,
        None => describe_table(&*args.connection.open(&app.registry, &args.address)?, &args.at).await?,
    };
    match args.output.format {
        ListFormat::Json => print(description)?,
        ListFormat::Table => show(&description)?,
    }
    Ok(Exit::Done)
}

async fn describe_table(table: &dyn TableBrowser, at: &TimeTravel) -> Result<Value> {
    let details = table.details(at.version(table).await?).await?;
    let columns = details.columns.iter().map(|column| {
        json!({"name": column.name, "type": column.type_name, "nullable": column.nullable, "comment": column.comment})
    });
    Ok(json!({
        "table": table.source().info().table,
        "id": details.id,
        "version": details.version,
        "description": details.description,
        "change_feed": details.has_change_feed,
        "features": details.features,
        "partition_columns": details.partition_columns,
        "properties": details.properties,
        "columns": columns.collect::<Vec<_>>(),
    }))
}

fn show(description: &Value) -> Result<()> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    for (name, value) in description.as_object().into_iter().flatten().filter(|(name, _)| *name != "columns") {
        let text = match value {
            Value::Null if name == "token_expires" => "not stated".into(),
            Value::Null => String::new(),
            Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
            Value::Object(entries) => {
                entries.iter().map(|(k, v)| format!("{k}={}", plain(v))).collect::<Vec<_>>().join(", ")
            }
            other => plain(other),
        };
        if !text.is_empty() {
            print(format!("{:18} {}", name.replace('_', " "), printable(&text)))?;
        }
    }
    let Some(columns) = description["columns"].as_array() else { return Ok(()) };
    print("")?;
    list(ListFormat::Table, &["name", "type", "nullable", "comment"], columns)
}
