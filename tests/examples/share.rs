//! `share FOLDER DELAY_MS` shares each table in the folder as `share.default.NAME`, adding the delay to every request.
//! It prints the profile on one line, and ends when its standard input does. The benchmark reads from it.

use std::time::Duration;

use deltatap_server::{Config, Server, SharedTable};
use deltatap_testkit::proxy::{Faults, Proxy};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, folder, delay] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: share FOLDER DELAY_MS".into());
    };
    let mut tables = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        tables.push(SharedTable::local(&format!("share.default.{}", entry.file_name().display()), entry.path())?);
    }
    let server = Server::bind("127.0.0.1:0", Config::new(tables)).await?;
    let proxy = Proxy::start(&server.profile(), 0).await;
    let latency = Duration::from_millis(delay.parse()?);
    proxy.set(Faults { latency, ..Faults::default() });
    let profile = if latency.is_zero() { server.profile() } else { proxy.profile() };
    println!("{}", profile.replace('\n', ""));
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    Ok(())
}
