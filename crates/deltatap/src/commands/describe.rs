use deltatap_core::{Error, Result};
use deltatap_format::printable;
use deltatap_sharing::{Client, TableName};
use deltatap_source::{TableReader, sharing_error};
use serde_json::{Value, json};

use super::{
    address::{Connection, TimeTravel, shared},
    output::{ListFormat, Listing, list, print},
};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// PROFILE, PROFILE#share, PROFILE#share.schema.table, or the path or URL of a Delta table
    address: String,
    #[command(flatten)]
    at: TimeTravel,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let description = match shared(&args.address) {
        Some((profile, name)) if name.parse::<TableName>().is_err() => {
            if args.at.is_given() {
                return Err(Error::config("only a table has versions").help("name one as `PROFILE#share.schema.table`"));
            }
            share(&args.connection.trust.client(profile)?, name).await?
        }
        _ => table(&args.connection.open(&args.address)?, &args.at).await?,
    };
    match args.listing.format {
        ListFormat::Json => print(description)?,
        ListFormat::Table => show(&description)?,
    }
    Ok(Exit::Done)
}

async fn share(client: &Client, name: &str) -> Result<Value> {
    let profile = client.profile();
    let expires = profile.expires_at().map(|time| deltatap_core::Timestamp(time).to_string());
    let mut description = if name.is_empty() {
        let shares = client.shares().await.map_err(sharing_error)?;
        json!({"shares": shares.into_iter().map(|share| share.name).collect::<Vec<_>>()})
    } else {
        let share = client.share(name).await.map_err(|error| match error.status() {
            Some(404) if name.contains('.') => {
                Error::config(format!("`{name}` is neither a share nor a table's full name"))
                    .help("`deltatap ls` takes a schema too, and lists its tables")
            }
            _ => sharing_error(error),
        })?;
        json!({"share": share.name, "id": share.id, "comment": share.comment, "properties": share.properties})
    };
    description["server"] = profile.endpoint().origin().ascii_serialization().into();
    description["token_expires"] = expires.into();
    Ok(description)
}

async fn table(table: &TableReader, at: &TimeTravel) -> Result<Value> {
    let details = table.details(at.version(table).await?).await?;
    let columns = details.schema.fields.iter().map(|field| {
        json!({
            "name": field.name,
            "type": field.data_type.to_string(),
            "nullable": field.nullable,
            "comment": field.metadata.get("comment"),
        })
    });
    Ok(json!({
        "table": table.name(),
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
