//! `serve PROFILE_OUT NAME=PATH...` shares local Delta tables as `share.default.NAME` on a free loopback port.

use deltatap_server::{Config, Server, SharedTable};

const USAGE: &str = "usage: serve PROFILE_OUT NAME=PATH...";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let profile = arguments.next().ok_or(USAGE)?;
    let mut tables = Vec::new();
    for argument in arguments {
        let (name, path) = argument.split_once('=').ok_or(USAGE)?;
        tables.push(SharedTable::local(&format!("share.default.{name}"), path)?);
    }
    let server = Server::bind("127.0.0.1:0", Config::new(tables)).await?;

    // Whoever waits for the profile never sees half of it.
    let draft = format!("{profile}.tmp");
    std::fs::write(&draft, server.profile())?;
    std::fs::rename(draft, profile)?;
    eprintln!("serving at {}", server.endpoint());
    std::future::pending().await
}
