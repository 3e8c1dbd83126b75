//! `deltatap serve`: shares tables with recipients. `deltatap token` manages their tokens.

mod file;
mod sections;
pub(crate) mod token;
mod token_file;
mod watch;

use std::path::PathBuf;

use deltatap_core::Result;
use deltatap_server::Service;

use self::{file::SharesFile, watch::SharesWatcher};
use super::{output::print, signals::stop_on_signal};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The YAML file of shares and recipients
    file: PathBuf,
    /// Validate the file, its tokens and its certificate, then exit
    #[arg(long)]
    check: bool,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let stop = stop_on_signal()?;
    let (watcher, file) = SharesWatcher::start(&args.file)?;
    if args.check {
        file.tls()?;
        return print(format!("{} is valid", args.file.display())).map(|()| Exit::Done);
    }
    warn_of_plain_text(&file);
    let service = Service::start(&file.listen.to_string(), file.settings()?, move || watcher.catalog()).await?;
    tracing::info!(address = %service.address(), "serving {}", service.endpoint());
    stop.cancelled().await;
    service.stop().await;
    Ok(Exit::Done)
}

fn warn_of_plain_text(file: &SharesFile) {
    if !file.is_https() && !file.listen.ip().is_loopback() {
        tracing::warn!("tokens and rows will cross the network unencrypted; set `tls`, or an https `public_url`");
    }
}
