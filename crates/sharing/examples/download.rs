// Downloads a shared table's Parquet files: cargo run --example download -- 'config.share#share.schema.table'

use deltatap_sharing::{At, Client, Profile, Query, TableName, split_address};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or_default();
    let (profile, table) = split_address(&address).ok_or("usage: download PROFILE#SHARE.SCHEMA.TABLE")?;
    let table: TableName = table.parse()?;
    let client = Client::new(Profile::from_file(profile)?)?;

    let snapshot = client.query(&table, &Query::snapshot(At::Latest)).await?;
    for (number, file) in snapshot.files.iter().enumerate() {
        let bytes = client.download(&file.url, None).await?;
        std::fs::write(format!("part-{number}.parquet"), bytes)?;
    }
    println!("saved {} files of {table} at version {}", snapshot.files.len(), snapshot.version);
    Ok(())
}
