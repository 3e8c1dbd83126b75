//! Follows a live shared table through a `kill -9`, with the same binary and pipeline file that a user would run.

use std::{collections::BTreeSet, fs, io, path::Path, process::Stdio, time::Duration};

use deltatap_core::{Error, Result};
use deltatap_server::{Config, Server, SharedTable};
use deltatap_synth::{Features, Orders};
use serde::Deserialize;
use tokio::process::Command;

use super::output::print;
use crate::exit::Exit;

const PIPELINE: &str = "\
name: demo
source:
  type: sharing
  table: ./config.share#shop.sales.orders
  start: {version: 0}
  poll: 0.1s
sinks:
  screen: {type: console, format: json}
";

const FIRST_ROWS: usize = 2_000;
const COMMITS_PER_ACT: usize = 10;
const COMMIT_PAUSE: Duration = Duration::from_millis(120);

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Delivered {
    #[serde(rename = "_commit_version")]
    version: u64,
    #[serde(rename = "_change_type")]
    kind: String,
    id: i64,
}

pub(crate) async fn run() -> Result<Exit> {
    let folder = tempfile::tempdir().map_err(failed)?;
    let folder = folder.path();
    let mut orders = Orders::create(folder.join("orders"), Features::CHANGE_FEED, 1).map_err(failed)?;
    orders.append(FIRST_ROWS).map_err(failed)?;
    let server =
        Server::bind("127.0.0.1:0", Config::new([SharedTable::local("shop.sales.orders", orders.path())?])).await?;
    fs::write(folder.join("config.share"), server.profile()).map_err(failed)?;
    fs::write(folder.join("demo.yaml"), PIPELINE).map_err(failed)?;
    print(format!(
        "1. Sharing a table of {FIRST_ROWS} orders at {}, with this pipeline:\n\n{PIPELINE}",
        server.endpoint()
    ))?;

    print("2. Following it while orders are placed, changed and cancelled.")?;
    let mut first = deltatap(folder).and_then(|mut command| command.spawn()).map_err(failed)?;
    edit(&mut orders).await?;
    first.kill().await.map_err(failed)?;
    print(format!(
        "3. Killed it with SIGKILL after {} changes. The table goes on changing.",
        delivered(folder)?.len()
    ))?;
    edit(&mut orders).await?;

    print("4. Starting it again.")?;
    let status = deltatap(folder).map_err(failed)?.arg("--once").status().await.map_err(failed)?;
    let change = |change: &deltatap_synth::Change| Delivered {
        version: change.version,
        kind: change.kind.as_str().into(),
        id: change.order.id,
    };
    let (made, delivered) = (orders.changes().iter().map(change).collect::<BTreeSet<_>>(), delivered(folder)?);
    print(format!("\nChanges made to the table: {}\nChanges delivered:         {}", made.len(), delivered.len()))?;
    if !status.success() || made != delivered {
        return Err(Error::failed("the changes delivered are not those that were made").help("please report this"));
    }
    print("\nThey match. Next, for a share of your own: deltatap init config.share#share.schema.table --to postgres")?;
    Ok(Exit::Done)
}

fn deltatap(folder: &Path) -> io::Result<Command> {
    let output = fs::File::options().create(true).append(true).open(folder.join("changes.jsonl"))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["run", "demo.yaml", "--log-level", "warn"]).current_dir(folder).env("NO_PROXY", "127.0.0.1");
    command.stdin(Stdio::null()).stdout(output).kill_on_drop(true);
    Ok(command)
}

async fn edit(orders: &mut Orders) -> Result<()> {
    for _ in 0..COMMITS_PER_ACT {
        orders.random_edit(50).map_err(failed)?;
        tokio::time::sleep(COMMIT_PAUSE).await;
    }
    Ok(())
}

/// A console is at least once, so the batch that was being printed at the kill may appear twice, or cut short.
fn delivered(folder: &Path) -> Result<BTreeSet<Delivered>> {
    let lines = fs::read_to_string(folder.join("changes.jsonl")).map_err(failed)?;
    Ok(lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

fn failed(cause: io::Error) -> Error {
    Error::failed("the demo cannot use its temporary folder").caused_by(cause).help("set TMPDIR to a writable folder")
}
